"""Collecting reviews, permissions and writers, and evaluating gates."""
