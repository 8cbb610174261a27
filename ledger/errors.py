class LedgerError(Exception):
    """The ledger cannot be written, read or verified. The message is one sentence."""
