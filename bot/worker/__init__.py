"""The durable job queue, and the server's background tasks."""
