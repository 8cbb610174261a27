"""Git mirrors, object reads and checkouts."""
