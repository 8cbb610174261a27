"""Server administration: the implementation of `wavegate setup` and `wavegate doctor`."""
