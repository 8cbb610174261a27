"""Parsing and validation of `wavegate.yml`, `CODEOWNERS` and the server's file."""
