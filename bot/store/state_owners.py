"""The state that each root had when it last passed a gate."""

from collections.abc import Collection

import sqlalchemy as sa

from bot.core.roots.state_identity import StateOwner
from bot.store.database import Transaction
from bot.store.tables import state_owners


def load_owners(transaction: Transaction) -> dict[str, StateOwner]:
    """Return the stored owners by root name."""
    columns = state_owners.c.root, state_owners.c.directory, state_owners.c.address, state_owners.c.lineage
    rows = transaction.fetch_rows(sa.select(*columns).filter_by(repo=transaction.repo).order_by(state_owners.c.root))
    return {row.root: StateOwner(*row) for row in rows}


def save_owner(transaction: Transaction, owner: StateOwner) -> None:
    transaction.upsert_row(
        state_owners,
        repo=transaction.repo,
        root=owner.name,
        directory=owner.directory,
        address=owner.address,
        lineage=owner.lineage,
    )


def delete_owners(transaction: Transaction, root_names: Collection[str]) -> None:
    conditions = state_owners.c.repo == transaction.repo, state_owners.c.root.in_(root_names)
    transaction.conn.execute(state_owners.delete().where(*conditions))
