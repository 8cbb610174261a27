"""Tests of `bot.admin`."""
