"""Tests of `bot.core.policy`."""
