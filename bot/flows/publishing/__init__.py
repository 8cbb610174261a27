"""Publishing notes, comments, statuses and notifications."""
