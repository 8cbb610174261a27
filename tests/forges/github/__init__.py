"""Tests of `forges.github`."""
