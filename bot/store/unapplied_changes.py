"""The rows from which `core.rollouts.unapplied_changes` computes the changes that no approved apply includes."""

from collections.abc import Collection, Mapping, Sequence
from itertools import batched

import sqlalchemy as sa

from bot.core.rollouts.unapplied_changes import (
    Clearance,
    StepRecord,
    UnappliedChange,
    find_unapplied_changes,
    inherit_former_names,
)
from bot.core.roots.affected_roots import RULES_ROOT_NAME, AffectedRoot
from bot.store.database import Transaction
from bot.store.tables import steps, unreviewed

_PATH_BATCH_SIZE = 5000
_MAX_DEPLOYMENT_ID = 2**62


def add_unreviewed_files(transaction: Transaction, deployment_id: int, paths: Collection[str]) -> None:
    """Record that `deployment_id` changed `paths`, which stay unreviewed until an approved step clears them."""
    if rows := [{"repo": transaction.repo, "path": path, "landing": deployment_id} for path in paths]:
        transaction.conn.execute(unreviewed.insert(), rows)


def list_unreviewed_files(transaction: Transaction, before_id: int | None) -> list[tuple[int, str]]:
    """Return (deployment id, path) of each unreviewed file, for ids below `before_id` if it is given."""
    limit = _MAX_DEPLOYMENT_ID if before_id is None else before_id
    query = sa.select(unreviewed).where(unreviewed.c.repo == transaction.repo, unreviewed.c.landing < limit)
    return [(row.landing, row.path) for row in transaction.fetch_rows(query)]


def load_unapplied_changes(
    transaction: Transaction, affected_roots: Sequence[AffectedRoot], before_id: int | None
) -> dict[int, UnappliedChange]:
    """Return the unapplied changes to `affected_roots` by deployment id, for ids below `before_id` if it is given."""
    limit = _MAX_DEPLOYMENT_ID if before_id is None else before_id
    read_paths = {path for affected_root in affected_roots for path in affected_root.root.reads}
    file_query = sa.select(unreviewed).where(unreviewed.c.repo == transaction.repo, unreviewed.c.landing < limit)
    files = [
        (row.landing, row.path)
        for paths in batched(read_paths, _PATH_BATCH_SIZE, strict=False)
        for row in transaction.fetch_rows(file_query.where(unreviewed.c.path.in_(paths)))
    ]
    names = {name for affected_root in affected_roots for name in affected_root.names}
    columns = steps.c.landing, steps.c.step, steps.c.carried
    step_query = sa.select(*columns).where(steps.c.repo == transaction.repo, steps.c.root.in_(names), steps.c.touched)
    # Two queries, because one with OR could use neither index.
    conditions = (
        ~steps.c.carried & (steps.c.landing < limit),
        steps.c.carried & steps.c.landing.in_({file[0] for file in files}),
    )
    records = [
        StepRecord(*row) for condition in conditions for row in transaction.fetch_rows(step_query.where(condition))
    ]
    return find_unapplied_changes(affected_roots, records, files)


def add_former_names(transaction: Transaction, affected_roots: Mapping[str, AffectedRoot]) -> dict[str, AffectedRoot]:
    """Return `affected_roots` with the names that they had in unapplied changes to their code."""
    names = {name for affected_root in affected_roots.values() for name in affected_root.names}
    query = sa.select(steps.c.step).where(_match_uncleared(transaction), steps.c.touched, steps.c.root.in_(names))
    return inherit_former_names(affected_roots, (row.step.affected_root for row in transaction.fetch_rows(query)))


def clear_changes(transaction: Transaction, clearance: Clearance) -> None:
    """Mark the steps that `clearance` covers as cleared, and delete its unreviewed files."""
    is_covered = sa.true() if clearance.includes_unapproved else ~steps.c.touched | steps.c.reviewed
    last_id = clearance.last_deployment_id
    _clear_steps(transaction, steps.c.root.in_(clearance.root_names), steps.c.landing <= last_id, is_covered)
    for paths in batched(clearance.paths, _PATH_BATCH_SIZE, strict=False):
        _clear_files(transaction, unreviewed.c.path.in_(paths), unreviewed.c.landing <= last_id)


def advance_baseline(transaction: Transaction, deployment_id: int) -> None:
    """Clear every change up to `deployment_id`, except changes to the rules, which must still pass their gate."""
    _clear_steps(transaction, steps.c.landing <= deployment_id, steps.c.root != RULES_ROOT_NAME)
    _clear_files(transaction, unreviewed.c.landing <= deployment_id)


def _match_uncleared(transaction: Transaction) -> sa.ColumnElement[bool]:
    return (steps.c.repo == transaction.repo) & ~steps.c.carried


def _clear_steps(transaction: Transaction, *conditions: sa.ColumnElement[bool]) -> None:
    transaction.conn.execute(steps.update().where(_match_uncleared(transaction), *conditions).values(carried=True))


def _clear_files(transaction: Transaction, *conditions: sa.ColumnElement[bool]) -> None:
    transaction.conn.execute(unreviewed.delete().where(unreviewed.c.repo == transaction.repo, *conditions))
