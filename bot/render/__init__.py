"""Pure formatting of all user-facing text."""
