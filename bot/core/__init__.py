"""Pure decisions and the data that they work on. No module here does I/O."""
