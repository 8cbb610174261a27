"""The providers and remote modules that roots last applied, and those that a thread published for review."""

from collections.abc import Collection

import sqlalchemy as sa

from bot.core.change_set import Dependency
from bot.core.rollouts.model import Step
from bot.store import gate_actions, pull_request_plans
from bot.store.database import Transaction
from bot.store.tables import steps

MAX_SCANNED_STEPS = 20
MAX_SCANNED_GATES = 20


def load_applied_dependencies(transaction: Transaction, root_names: Collection[str]) -> tuple[Dependency, ...]:
    """Return the dependencies of the newest step of `root_names` that applied, or was reviewed and had no changes."""
    conditions = steps.c.repo == transaction.repo, steps.c.root.in_(root_names)
    key_query = sa.select(steps.c.rollout, steps.c.root).where(*conditions).order_by(steps.c.rollout.desc())
    # One step at a time, because each holds a whole plan.
    for key in transaction.fetch_rows(key_query.limit(MAX_SCANNED_STEPS)):
        step: Step = transaction.conn.scalars(
            sa.select(steps.c.step).filter_by(rollout=key.rollout, root=key.root)
        ).one()
        if step.plan and (step.state == "applied" or (step.state == "unchanged" and step.reviewed)):
            return step.plan.changes.dependencies or ()
    return ()


def load_reviewed_dependencies(transaction: Transaction, thread_id: int) -> dict[str, tuple[Dependency, ...]]:
    """Return, by root name, the dependencies in the newest published plan of the current patch.

    The plan needs no approval: a review may be in progress, or not recorded yet.
    """
    plan = pull_request_plans.load_plan(transaction, thread_id)
    patch = plan.affected_roots.patch if plan and plan.affected_roots else None
    newest_ids = {
        published_plan.gate_key: published_plan.id
        for published_plan in gate_actions.list_published_plans(transaction, thread_id)
        if patch in (None, published_plan.patch)
    }
    change_sets_by_plan = gate_actions.load_change_sets(transaction, sorted(newest_ids.values())[-MAX_SCANNED_GATES:])
    return {
        name: change_set.dependencies or ()
        for _, change_sets in sorted(change_sets_by_plan.items())
        for name, change_set in change_sets.items()
    }
