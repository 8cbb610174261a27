"""Tests of `forges.gitlab`."""
