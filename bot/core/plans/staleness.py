"""Decides whether a merge or an apply has changed the roots of an open pull request's plan."""

from collections.abc import Collection, Mapping

from bot.core.plans.pull_request_plan import PullRequestPlan
from bot.core.roots.affected_roots import AffectedRoot


def is_plan_affected(
    plan: PullRequestPlan, changed_files: Collection[str], merged_roots: Mapping[str, AffectedRoot]
) -> bool:
    """Return whether a merge that changed `changed_files` and selected `merged_roots` can change `plan`."""
    if plan.affected_roots is None:
        return plan.state == "conflict" and not set(plan.problems).isdisjoint(changed_files)
    planned_roots = plan.affected_roots.roots.values()
    planned_names, input_names = set(plan.affected_roots.roots), list_input_root_names(plan)
    planned_reads = {path for root in planned_roots for path in root.root.reads}
    proposed_files = {*plan.affected_roots.unread_files, *(path for root in planned_roots for path in root.files)}

    def is_related(root: AffectedRoot) -> bool:
        """Return whether `root` is in the plan, is an upstream of it, or would now be selected by it."""
        return (
            not input_names.isdisjoint(root.names)
            or not planned_names.isdisjoint(root.root.upstreams)
            or not proposed_files.isdisjoint(root.root.reads)
        )

    return not planned_reads.isdisjoint(changed_files) or any(map(is_related, merged_roots.values()))


def count_input_applies(plan: PullRequestPlan, apply_counts: Mapping[str, int]) -> int:
    """Return the total of `apply_counts` over the roots of `plan` and their direct upstreams."""
    return sum(apply_counts.get(name, 0) for name in list_input_root_names(plan))


def list_input_root_names(plan: PullRequestPlan) -> set[str]:
    """Return the names of the roots of `plan` and of their direct upstreams."""
    roots = plan.affected_roots.roots.values() if plan.affected_roots else ()
    return {name for root in roots for name in (*root.names, *root.root.upstreams)}
