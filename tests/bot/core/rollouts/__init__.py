"""Tests of `bot.core.rollouts`."""
