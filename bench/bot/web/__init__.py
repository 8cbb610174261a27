"""Benchmarks of `bot.web`."""
