"""Benchmarks of `forges`."""
