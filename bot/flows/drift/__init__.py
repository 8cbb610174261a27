"""The drift job and its tracking issue."""
