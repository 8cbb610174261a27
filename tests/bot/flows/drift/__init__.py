"""Tests of `bot.flows.drift`."""
