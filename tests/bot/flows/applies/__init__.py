"""Tests of `bot.flows.applies`."""
