"""Published plans, and the approvals, rejections and other actions that refer to them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime

import sqlalchemy as sa
from pydantic import TypeAdapter

from bot.core.approvals.gate_actions import GateAction, PublishedPlan
from bot.core.change_set import ChangeSet
from bot.core.status.tracked_thread import TrackedThread
from bot.store.database import Transaction
from bot.store.tables import gate_actions, published_plans

_ACTION_ADAPTER = TypeAdapter(GateAction)
_PLAN_ADAPTER = TypeAdapter(PublishedPlan)
_CHANGE_SETS_ADAPTER = TypeAdapter(dict[str, ChangeSet])


def list_published_plans(transaction: Transaction, thread_id: int) -> list[PublishedPlan]:
    """Return every plan that `thread_id` has published or is about to publish, oldest first."""
    query = sa.select(published_plans.c.id, published_plans.c.shown).filter_by(topic=thread_id).order_by("id")
    return [replace(row.shown, id=row.id) for row in transaction.fetch_rows(query)]


def load_change_sets(transaction: Transaction, plan_ids: Collection[int]) -> dict[int, dict[str, ChangeSet]]:
    """Return the change set of each root, for each of `plan_ids`."""
    query = sa.select(published_plans.c.id, published_plans.c.plans).where(published_plans.c.id.in_(plan_ids))
    return {row.id: row.plans for row in transaction.fetch_rows(query)}


def prepare_published_plan(
    transaction: Transaction, thread_id: int, plan: PublishedPlan, change_sets: Mapping[str, ChangeSet]
) -> int:
    """Insert `plan` for the note to publish, unless it equals its gate's latest plan. Return its id."""
    gate_history = [entry for entry in list_published_plans(transaction, thread_id) if entry.gate_key == plan.gate_key]
    if gate_history and replace(gate_history[-1], id=plan.id, published_at=None) == plan:
        return gate_history[-1].id
    return transaction.insert_row(published_plans, topic=thread_id, shown=plan, plans=dict(change_sets))


def mark_published(
    transaction: Transaction, thread: TrackedThread, plan: PublishedPlan, published_at: datetime
) -> None:
    """Record, also in the ledger, that `plan` became visible at `published_at`."""
    published_plan = replace(plan, published_at=published_at)
    transaction.update_rows(published_plans, published_plans.c.id == plan.id, shown=published_plan)
    change_sets = load_change_sets(transaction, [plan.id])[plan.id]
    line = {
        "summary": f"Showed {plan.gate_name} {plan.digest}",
        "shown": _PLAN_ADAPTER.dump_python(published_plan, mode="json", by_alias=True),
        "plans": _CHANGE_SETS_ADAPTER.dump_python(change_sets, mode="json", by_alias=True),
    }
    transaction.append_ledger_line("plan", line, roots=sorted(change_sets), reference=thread.reference)


def save_decision_checksum(transaction: Transaction, plan_id: int, checksum: str) -> bool:
    """Save `checksum` as that of the latest gate decision on `plan_id`, and return whether it changed."""
    conditions = published_plans.c.id == plan_id, published_plans.c.decision.is_distinct_from(checksum)
    return transaction.update_rows(published_plans, *conditions, decision=checksum) > 0


def load_actions_by_source(transaction: Transaction, thread_id: int) -> dict[str, GateAction]:
    """Return the actions of `thread_id` by source key, oldest first."""
    query = sa.select(gate_actions).filter_by(topic=thread_id).order_by("id")
    return {row.source: replace(row.act, id=row.id) for row in transaction.fetch_rows(query)}


def list_actions(transaction: Transaction, thread_id: int) -> list[GateAction]:
    """Return the actions of `thread_id`, oldest first."""
    return list(load_actions_by_source(transaction, thread_id).values())


def record_action(transaction: Transaction, thread: TrackedThread, source: str, action: GateAction) -> GateAction:
    """Record and return `action`. If `source` is already stored, return that action instead: it is bound once."""
    if stored_action := load_actions_by_source(transaction, thread.id).get(source):
        return stored_action
    new_action = replace(action, id=transaction.insert_row(gate_actions, topic=thread.id, source=source, act=action))
    _log_action(transaction, thread, new_action, f"{action.actor.login}: {action.kind} by {action.via}")
    return new_action


def save_review_state(transaction: Transaction, thread: TrackedThread, source: str, action: GateAction) -> None:
    """Record that the review `action` has ended or, if it has no end reason, is back. Store it under `source`."""
    transaction.update_rows(gate_actions, gate_actions.c.id == action.id, act=action, source=source)
    dismisser = f" by {action.dismissed_by.login}" if action.end_reason == "dismissed" and action.dismissed_by else ""
    _log_action(
        transaction, thread, action, f"{action.actor.login}: review {action.end_reason or 'restored'}{dismisser}"
    )


def mark_rejections_eligible(transaction: Transaction, thread: TrackedThread, user_ids: Collection[int]) -> None:
    """Record that the rejections by `user_ids`, which lacked that fact, come from humans with write access."""
    for action in list_actions(transaction, thread.id) if user_ids else ():
        if action.kind == "reject" and not action.was_actor_eligible and action.actor.id in user_ids:
            updated_action = replace(action, was_actor_eligible=True)
            transaction.update_rows(gate_actions, gate_actions.c.id == action.id, act=updated_action)
            _log_action(transaction, thread, updated_action, f"{action.actor.login}: eligible to reject")


def consume_approvals(transaction: Transaction, action_ids: Iterable[int], root: str) -> None:
    """Mark the approvals `action_ids` as consumed for `root`."""
    for row in transaction.fetch_rows(sa.select(gate_actions).where(gate_actions.c.id.in_(action_ids))):
        action: GateAction = row.act
        updated_action = replace(action, consumed=(*action.consumed, root))
        transaction.update_rows(gate_actions, gate_actions.c.id == row.id, act=updated_action)


def _log_action(transaction: Transaction, thread: TrackedThread, action: GateAction, summary: str) -> None:
    roots, plan_id = action.roots, action.published_plan_id
    if not roots and plan_id:
        roots = tuple(sorted(load_change_sets(transaction, [plan_id])[plan_id]))
    line = {"summary": summary, "act": _ACTION_ADAPTER.dump_python(action, mode="json", by_alias=True)}
    transaction.append_ledger_line("act", line, roots=roots, users=[action.actor.login], reference=thread.reference)
