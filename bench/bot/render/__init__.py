"""Benchmarks of `bot.render`."""
