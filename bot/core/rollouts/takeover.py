"""A newer merge takes over the roots that it shares with a stalled older merge, and only those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bot.core.rollouts.model import Rollout, Step
from bot.core.util import graph


@dataclass(frozen=True, slots=True)
class Takeover:
    older: Rollout
    root_names: tuple[str, ...]
    """The roots that `older` gives up, by their names in `older`."""
    replan_names: tuple[str, ...]
    """Those of `root_names` that `older` plans again once it has applied their upstreams."""
    inheriting_steps: tuple[Step, ...]
    """The newer rollout's steps for those roots, after the takeover."""


def find_takeover(rollout: Rollout, older: Rollout, active: Sequence[Rollout]) -> Takeover | None:
    """Return what `rollout` takes over from `older`, or None if there is nothing left to take over."""
    steps = {step.name: step for step in rollout.remaining_steps}
    names_by_key = {key: name for name, step in reversed(steps.items()) for key in step.affected_root.lock_keys}
    dependent_names = _list_retained_dependents(rollout, older, active)
    root_names, replan_names, inheriting_names = [], [], set()
    for older_step in older.remaining_steps:
        keys = [older_step.name, *sorted(older_step.affected_root.lock_keys)]
        names = dict.fromkeys(names_by_key[key] for key in keys if key in names_by_key)
        if not names:
            continue
        is_replan = older_step.name in dependent_names and not any(
            step.affected_root.deleted_from for step in (older_step, *(steps[name] for name in names))
        )
        is_inherited = all(steps[name].origin_deployment_id <= older_step.origin_deployment_id for name in names)
        if older_step.is_replan and is_replan and is_inherited:
            continue
        root_names.append(older_step.name)
        if is_replan:
            replan_names.append(older_step.name)
        for name in names:
            steps[name] = _inherit_step(steps[name], older_step, older.deployment.thread_id, is_replan)
            inheriting_names.add(name)
    inheriting_steps = tuple(steps[name] for name in sorted(inheriting_names))
    return Takeover(older, tuple(root_names), tuple(replan_names), inheriting_steps) if root_names else None


def _list_retained_dependents(rollout: Rollout, older: Rollout, active: Sequence[Rollout]) -> set[str]:
    """Return the remaining roots of `older`'s deployment that `rollout`'s does not select, and their dependents."""
    newer_steps = _collect_remaining_steps(rollout.deployment.id, active)
    older_steps = _collect_remaining_steps(older.deployment.id, active)
    newer_keys = {key for step in newer_steps.values() for key in step.affected_root.lock_keys}
    upstreams = {
        name: step.affected_root.root.upstreams | newer_steps.get(name, step).affected_root.root.upstreams
        for name, step in older_steps.items()
    }
    retained_names = [name for name, step in older_steps.items() if newer_keys.isdisjoint(step.affected_root.lock_keys)]
    return set(graph.find_reachable(retained_names, graph.invert_graph(upstreams).__getitem__))


def _collect_remaining_steps(deployment_id: int, active: Sequence[Rollout]) -> Mapping[str, Step]:
    members = (rollout for rollout in active if rollout.deployment.id == deployment_id and rollout.traits.applies)
    return {step.name: step for rollout in members for step in rollout.remaining_steps}


def _inherit_step(step: Step, older_step: Step, older_thread_id: int, is_replan: bool) -> Step:
    step = replace(
        step,
        origin_deployment_id=min(step.origin_deployment_id, older_step.origin_deployment_id),
        skips_stalled_upstreams=step.skips_stalled_upstreams or older_step.skips_stalled_upstreams or is_replan,
    )
    if older_step.is_replan:
        # The merge that first took over the root inherited its code and rejections.
        return step
    root, older_root = step.affected_root, older_step.affected_root
    thread_ids = {*step.inherited_thread_ids, *older_step.inherited_thread_ids, older_thread_id}
    older_hooks_pending = older_step.hooks_pending or older_step.state in ("checking", "check-failed")
    return replace(
        step,
        affected_root=replace(root.inherit_aliases(older_root), files=tuple(sorted({*root.files, *older_root.files}))),
        inherited_thread_ids=tuple(sorted(thread_ids)),
        hooks_pending=step.hooks_pending or older_hooks_pending,
    )
