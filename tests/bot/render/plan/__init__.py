"""Tests of `bot.render.plan`."""
