"""Tests of `bot.runner`."""
