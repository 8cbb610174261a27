"""Tests of `bot.core.plans`."""
