"""Tests of `bot.flows.publishing`."""
