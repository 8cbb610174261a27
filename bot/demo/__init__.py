"""`wavegate demo`: runs one pull request end to end on loopback, against a temporary Gitea."""
