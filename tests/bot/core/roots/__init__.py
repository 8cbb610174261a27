"""Tests of `bot.core.roots`."""
