"""Finds the open pull requests whose plan a merge or an apply has made stale."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace

from bot.core.config.ruleset import Ruleset
from bot.core.plans.pull_request_plan import PullRequestPlan
from bot.core.plans.staleness import count_input_applies, is_plan_affected, list_input_root_names
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.patch import list_differing_paths
from bot.core.roots.selection import select_roots
from bot.core.status.tracked_thread import PlanBasis, TrackedThread
from bot.flows.active_rules import load_snapshot
from bot.flows.context import RepositoryContext
from bot.store import applied_roots, jobs, pull_request_plans, repos, rollouts, tracked_threads
from bot.store.database import Transaction


def wake_affected_pull_requests(
    transaction: Transaction, branch: str, changed_files: Collection[str], merged_roots: Mapping[str, AffectedRoot]
) -> None:
    """Enqueue the job of each open pull request into `branch` whose plan a new commit on it can change."""
    for thread in tracked_threads.list_open_pull_requests(transaction):
        plan = pull_request_plans.load_plan(transaction, thread.id)
        if plan and plan.target_branch == branch and is_plan_affected(plan, changed_files, merged_roots):
            jobs.enqueue_job(transaction, "topic", thread.id)


def save_plan_basis(transaction: Transaction, thread_id: int, plan: PullRequestPlan) -> None:
    """Record that `plan` is current for its base and for the applies so far."""
    apply_count = count_input_applies(plan, applied_roots.load_apply_counts(transaction))
    tracked_threads.save_plan_basis(transaction, thread_id, PlanBasis(plan.base, apply_count))


async def is_plan_stale(
    repository: RepositoryContext, ruleset: Ruleset, thread: TrackedThread, plan: PullRequestPlan
) -> bool:
    """Return whether a merge or an apply has changed the roots of `plan` since it was created.

    It is False while a rollout of those roots is in progress, because a new plan would show that rollout's changes
    for a moment, and invalidate approvals. The rollout enqueues the thread's job when it stops.
    """
    stored_basis = thread.state.plan_basis
    basis = await repository.run_query(_load_current_basis, thread, plan)
    if plan.state == "cancelled" or basis == stored_basis or await repository.run_query(_has_busy_root, plan):
        return False
    if basis.apply_count != stored_basis.apply_count or await _has_base_changed(repository, ruleset, plan, basis.tip):
        return True
    await repository.run_transaction(tracked_threads.save_plan_basis, thread.id, basis)
    return False


def _load_current_basis(transaction: Transaction, thread: TrackedThread, plan: PullRequestPlan) -> PlanBasis:
    basis = thread.state.plan_basis
    if cursor := repos.load_cursor(transaction, plan.target_branch):
        basis = replace(basis, tip=cursor.commit)
    apply_count = count_input_applies(plan, applied_roots.load_apply_counts(transaction))
    # A pull request that applied its own plan before the merge holds locks, and keeps that plan.
    if apply_count == basis.apply_count or thread.id in applied_roots.load_locks(transaction).values():
        return basis
    return replace(basis, apply_count=apply_count)


def _has_busy_root(transaction: Transaction, plan: PullRequestPlan) -> bool:
    """Return whether a queued or running rollout includes a root of `plan`, or an upstream of one."""
    root_names = list_input_root_names(plan)
    statuses = rollouts.list_statuses(transaction, ("queued", "running"))
    return any(not root_names.isdisjoint(rollouts.get_rollout(transaction, status.id).steps) for status in statuses)


async def _has_base_changed(
    repository: RepositoryContext, ruleset: Ruleset, plan: PullRequestPlan, tip: str | None
) -> bool:
    """Return whether the commits from the base of `plan` to `tip` can change it. True if either is unavailable."""
    if tip is None:
        return False
    await repository.fetch_available_commits([plan.base, tip])
    if repository.mirror.list_missing_commits([plan.base, tip]):
        return True
    if await asyncio.to_thread(repository.mirror.objects.has_ancestor, plan.base, tip):
        return False
    before, after = await load_snapshot(repository, plan.base, ruleset), await load_snapshot(repository, tip, ruleset)
    changed_files = list_differing_paths(before.tree.files, after.tree.files)
    selection = await asyncio.to_thread(select_roots, before.layout, after.layout, changed_files)
    return is_plan_affected(plan, changed_files, selection.roots)
