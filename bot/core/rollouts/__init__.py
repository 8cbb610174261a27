"""The rollout model, its state machine and the order of deployments."""
