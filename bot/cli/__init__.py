"""The `wavegate` command."""
