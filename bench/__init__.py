"""Benchmarks. Run each with `python -m`."""
