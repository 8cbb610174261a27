"""Gate actions, writers, quorums and the gate decision."""
