"""The plan of each open pull request, and the plans of its roots."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from bot.core.plans.pull_request_plan import PullRequestPlan, RootPlan
from bot.store.database import Transaction
from bot.store.tables import plans, pull_request_plans


@dataclass(frozen=True, slots=True)
class CachedRootPlan:
    """A root's plan, with the input digest and the outputs that are needed to reuse it."""

    plan: RootPlan
    inputs: str | None
    outputs: bytes | None
    """Encrypted."""
    planned_at: datetime


def load_plan(transaction: Transaction, thread_id: int) -> PullRequestPlan | None:
    """Return the latest plan of `thread_id`, if it has one."""
    query = sa.select(pull_request_plans.c.proposal).filter_by(topic=thread_id)
    return next(iter(transaction.fetch_values(query)), None)


def get_generation(transaction: Transaction, thread_id: int) -> int:
    """Return the generation of the latest plan of `thread_id`, or 0 if it has none."""
    return transaction.conn.scalar(sa.select(pull_request_plans.c.generation).filter_by(topic=thread_id)) or 0


def save_plan(transaction: Transaction, thread_id: int, plan: PullRequestPlan) -> None:
    """Save `plan` as the latest plan of `thread_id`."""
    transaction.upsert_row(pull_request_plans, topic=thread_id, generation=plan.generation, proposal=plan)


def load_root_plans(transaction: Transaction, thread_id: int, generation: int) -> dict[str, RootPlan]:
    """Return the root plans of `thread_id` in `generation`, sorted by root name."""
    query = sa.select(plans.c.root, plans.c.plan).where(plans.c.topic == thread_id, plans.c.generation == generation)
    return {row.root: row.plan for row in transaction.fetch_rows(query.order_by(plans.c.root))}


def load_cached_plans(transaction: Transaction, thread_id: int) -> dict[str, CachedRootPlan]:
    """Return the latest plan of each root of `thread_id`, whatever its generation."""
    query = sa.select(plans.c.root, plans.c.plan, plans.c.inputs, plans.c.outputs, plans.c.at)
    return {row.root: CachedRootPlan(*row[1:]) for row in transaction.fetch_rows(query.filter_by(topic=thread_id))}


def save_cached_plan(
    transaction: Transaction, thread_id: int, generation: int, root: str, entry: CachedRootPlan
) -> None:
    """Save `entry` as the plan of `root` in `generation`."""
    values = {"plan": entry.plan, "inputs": entry.inputs, "outputs": entry.outputs, "at": entry.planned_at}
    transaction.upsert_row(plans, topic=thread_id, root=root, generation=generation, **values)


def reuse_cached_plans(transaction: Transaction, thread_id: int, generation: int, roots: Collection[str]) -> None:
    """Move the cached plans of `roots` into `generation`."""
    if roots:
        transaction.update_rows(plans, plans.c.topic == thread_id, plans.c.root.in_(roots), generation=generation)


def invalidate_cached_plans(transaction: Transaction, thread_id: int, roots: Collection[str] = ()) -> None:
    """Prevent the reuse of the cached plans of `roots`, or of all roots if `roots` is empty."""
    statement = plans.update().where(plans.c.topic == thread_id).values(inputs=None, outputs=None)
    transaction.conn.execute(statement.where(plans.c.root.in_(roots)) if roots else statement)
