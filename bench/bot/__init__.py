"""Benchmarks of `bot`."""
