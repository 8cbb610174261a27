"""Parsing of comment commands."""
