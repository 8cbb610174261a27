"""Globs, graphs, diagnostics and other utilities with no domain knowledge."""
