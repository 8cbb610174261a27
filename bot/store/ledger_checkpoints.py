"""The last ledger line that the ledger page has verified. A truncated chain is valid, so only this reveals one."""

from typing import NamedTuple

import sqlalchemy as sa

from bot.store.database import Transaction
from bot.store.tables import ledger_checkpoints


class LedgerCheckpoint(NamedTuple):
    seq: int
    checksum: str
    """The checksum of the line's text."""


def load_checkpoint(transaction: Transaction) -> LedgerCheckpoint | None:
    """Return the repository's checkpoint, or None if no line has been verified."""
    columns = ledger_checkpoints.c
    rows = transaction.fetch_rows(sa.select(columns.seq, columns.checksum).where(columns.repo == transaction.repo))
    return LedgerCheckpoint(*rows[0]) if rows else None


def advance_checkpoint(transaction: Transaction, checkpoint: LedgerCheckpoint) -> None:
    """Store `checkpoint`, unless the stored checkpoint is at the same line or a later one."""
    stored_checkpoint = load_checkpoint(transaction)
    if stored_checkpoint is None or stored_checkpoint.seq < checkpoint.seq:
        transaction.upsert_row(
            ledger_checkpoints, repo=transaction.repo, seq=checkpoint.seq, checksum=checkpoint.checksum
        )
