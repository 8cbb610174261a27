"""The Wavegate bot."""
