"""The planning pipeline for pull requests, waves, drift and the command line."""
