"""Tests of `bot.core.roots.discovery`."""
