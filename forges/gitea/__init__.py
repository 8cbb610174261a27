"""The adapter for Gitea, and for Forgejo where its API is compatible."""

from forges.gitea.adapter import Gitea

__all__ = ["Gitea"]
