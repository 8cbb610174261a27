"""Runs planners, hooks and git, and manages checkouts."""
