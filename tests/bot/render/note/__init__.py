"""Tests of `bot.render.note`."""
