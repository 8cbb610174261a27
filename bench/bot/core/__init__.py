"""Benchmarks of `bot.core`."""
