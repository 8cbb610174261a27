"""For each root: the deployment that last applied, and the thread that holds its lock."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import sqlalchemy as sa

from bot.core.rollouts.model import Deployment
from bot.core.roots.affected_roots import RULES_ROOT_NAME, AffectedRoot
from bot.store.database import Transaction
from bot.store.tables import applied, locks, releases


def get_newest_merge(transaction: Transaction, affected_root: AffectedRoot) -> int:
    """Return the id of the newest deployment that has run on `affected_root` or its state, or 0."""
    conditions = releases.c.repo == transaction.repo, releases.c.identity.in_(affected_root.lock_keys)
    return transaction.conn.scalar(sa.select(sa.func.max(releases.c.landing)).where(*conditions)) or 0


def record_release(transaction: Transaction, affected_root: AffectedRoot, merge_order: int, has_applied: bool) -> None:
    """Raise the newest merge of `affected_root` to `merge_order`, and count an apply if `has_applied`."""
    for key in affected_root.lock_keys:
        query = sa.select(releases).where(releases.c.repo == transaction.repo, releases.c.identity == key)
        row = transaction.conn.execute(query).first()
        newest_merge = max(row.landing if row else 0, merge_order)
        apply_count = (row.applies if row else 0) + has_applied
        transaction.upsert_row(releases, repo=transaction.repo, identity=key, landing=newest_merge, applies=apply_count)


def save_applied_deployment(transaction: Transaction, affected_root: AffectedRoot, deployment: Deployment) -> None:
    """Record that `affected_root` matches the code of `deployment`."""
    conditions = applied.c.repo == transaction.repo, applied.c.root.in_(affected_root.names)
    transaction.conn.execute(applied.delete().where(*conditions))
    if not affected_root.deleted_from and affected_root.name != RULES_ROOT_NAME:
        row = {"repo": transaction.repo, "root": affected_root.name, "landing": replace(deployment, writers=())}
        transaction.conn.execute(applied.insert(), row)


def clear_applied_deployments(transaction: Transaction) -> None:
    """Delete every root's applied deployment. They become outdated once another system applies the merges."""
    transaction.conn.execute(applied.delete().where(applied.c.repo == transaction.repo))


def load_applied_deployments(transaction: Transaction) -> dict[str, Deployment]:
    """Return the last fully applied deployment by root name."""
    query = sa.select(applied).where(applied.c.repo == transaction.repo)
    return {row.root: row.landing for row in transaction.fetch_rows(query)}


def load_newest_merges(transaction: Transaction) -> dict[str, int]:
    """Return the id of the newest deployment that has run, by lock key."""
    query = sa.select(releases).where(releases.c.repo == transaction.repo)
    return {row.identity: row.landing for row in transaction.fetch_rows(query)}


def load_apply_counts(transaction: Transaction) -> dict[str, int]:
    """Return the number of finished or failed applies, by lock key."""
    query = sa.select(releases).where(releases.c.repo == transaction.repo)
    return {row.identity: row.applies for row in transaction.fetch_rows(query)}


def load_locks(transaction: Transaction) -> dict[str, int]:
    """Return the id of the thread that holds each lock, by lock key."""
    query = sa.select(locks).where(locks.c.repo == transaction.repo)
    return {row.identity: row.topic for row in transaction.fetch_rows(query)}


def insert_locks(transaction: Transaction, thread_id: int, lock_keys: Iterable[str]) -> list[str]:
    """Lock the free keys among `lock_keys` for `thread_id`, and return them."""
    return [
        key
        for key in sorted(lock_keys)
        if transaction.insert_if_absent(locks, repo=transaction.repo, identity=key, topic=thread_id)
    ]


def delete_locks(transaction: Transaction, thread_id: int, lock_keys: Collection[str] | None = None) -> list[str]:
    """Delete the locks of `thread_id`, or only those in `lock_keys` if it is given. Return the deleted keys."""
    statement = locks.delete().where(locks.c.repo == transaction.repo, locks.c.topic == thread_id)
    if lock_keys is not None:
        statement = statement.where(locks.c.identity.in_(lock_keys))
    return sorted(transaction.conn.scalars(statement.returning(locks.c.identity)))
