"""Tests of `bot.core.util`."""
