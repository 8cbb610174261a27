"""Committing rollout transitions and their effects."""
