"""The adapter for gitlab.com and self-managed GitLab."""

from forges.gitlab.adapter import GitLab

__all__ = ["GitLab"]
