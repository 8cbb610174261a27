"""The workflows: each reads facts, calls `core` for a decision, records it, and acts on it."""
