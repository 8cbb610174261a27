"""Tests of `bot.core.config`."""
