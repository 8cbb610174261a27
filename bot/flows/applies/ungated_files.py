"""Finds the files that changed since the baseline without passing a gate, and closes them for a wave."""

from collections.abc import Sequence

from bot.core.rollouts.model import Rollout
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import Layout
from bot.core.roots.patch import list_differing_paths
from bot.core.roots.ungated_files import ClosedFiles, select_closed_files
from bot.flows.context import RepositoryContext
from bot.flows.plans.wave_planner import PlanContext
from bot.store import unapplied_changes
from bot.store.database import Transaction


async def find_closed_files(
    repository: RepositoryContext, rollout: Rollout, plan_context: PlanContext, roots: Sequence[AffectedRoot]
) -> ClosedFiles:
    """Return the files to close in the checkouts of the wave of `roots` in `rollout`."""
    deployment, snapshot = rollout.deployment, plan_context.snapshot
    replan_ids = [applied.id for root in roots if (applied := rollout.steps[root.name].replan_deployment)]
    last_id = None if deployment.is_before_merge else max(replan_ids, default=deployment.id)
    paths = await repository.run_query(_list_ungated_paths, rollout, snapshot.layout, last_id)
    if deployment.is_before_merge:
        base_snapshot = await plan_context.load_snapshot(deployment.before)
        paths |= list_differing_paths(base_snapshot.tree.files, snapshot.tree.files) - _collect_step_files(rollout)
    return select_closed_files(paths, roots, snapshot, plan_context.ruleset)


def _collect_step_files(rollout: Rollout) -> set[str]:
    """Return the changed files that `rollout` brings to its own gates."""
    return {path for step in rollout.steps.values() for path in step.affected_root.files}


def _list_ungated_paths(transaction: Transaction, rollout: Rollout, layout: Layout, last_id: int | None) -> set[str]:
    """Return the paths with a change, up to deployment `last_id`, that has passed the gate of no root that reads it."""
    before_id = None if last_id is None else last_id + 1
    step_files = _collect_step_files(rollout)
    changes = [
        (deployment_id, path)
        for deployment_id, path in unapplied_changes.list_unreviewed_files(transaction, before_id)
        if deployment_id != rollout.deployment.id or path not in step_files
    ]
    paths = {path for _, path in changes}
    readers = [AffectedRoot(root, ()) for root in layout.roots.values() if not paths.isdisjoint(root.reads)]
    reader_names: dict[str, set[str]] = {path: set() for path in paths}
    for reader in readers:
        for path in paths.intersection(reader.root.reads):
            reader_names[path].add(reader.name)
    unapplied = unapplied_changes.load_unapplied_changes(transaction, readers, before_id) if readers else {}
    unapproved_names = {deployment_id: change.unapproved for deployment_id, change in unapplied.items()}
    return {path for deployment_id, path in changes if reader_names[path] <= unapproved_names.get(deployment_id, set())}
