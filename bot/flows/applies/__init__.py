"""Branch tracking, and the job that applies a rollout wave by wave."""
