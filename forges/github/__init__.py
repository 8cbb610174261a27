"""The GitHub App adapter for github.com, Enterprise Cloud with data residency, and Enterprise Server."""

from forges.github.adapter import GitHub

__all__ = ["GitHub"]
