"""Tests of `bot.core.status`."""
