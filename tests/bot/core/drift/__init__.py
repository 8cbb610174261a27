"""Tests of `bot.core.drift`."""
