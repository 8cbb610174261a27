"""Tests of `bot.flows.plans`."""
