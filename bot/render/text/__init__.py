"""Markdown escaping, links and common phrases."""
