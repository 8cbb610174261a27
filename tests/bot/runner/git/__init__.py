"""Tests of `bot.runner.git`."""
