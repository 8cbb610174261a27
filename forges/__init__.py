"""Adapters for GitHub, GitLab and Gitea behind one interface. They report data and make no gate decisions."""
