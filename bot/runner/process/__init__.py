"""Starting, sandboxing and supervising child processes."""
