"""Formatting of change sets."""
