"""Drift observations and repair decisions."""
