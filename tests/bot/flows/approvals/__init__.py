"""Tests of `bot.flows.approvals`."""
