"""Tests of `bot.core.atlantis`."""
