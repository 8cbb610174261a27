"""A fake GitHub Enterprise Server with the App installed, validated against GitHub's OpenAPI documents."""

from tests.support.github.driver import open_github_driver

__all__ = ["open_github_driver"]
