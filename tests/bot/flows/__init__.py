"""Tests of `bot.flows`."""
