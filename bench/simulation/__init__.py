"""A seeded simulation of three users who merge a mix of changes, against the real bot and OpenTofu."""
