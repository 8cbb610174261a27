"""Tests of `bot.runner.process`."""
