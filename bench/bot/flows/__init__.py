"""Benchmarks of `bot.flows`."""
