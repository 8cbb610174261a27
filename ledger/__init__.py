"""The signed, hash-chained audit log."""
