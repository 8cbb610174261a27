"""Tests of `bot.render.text`."""
