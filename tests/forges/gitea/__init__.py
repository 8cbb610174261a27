"""Tests of `forges.gitea`."""
