"""Tests of `bot.core.approvals`."""
