"""The sections of the note."""
