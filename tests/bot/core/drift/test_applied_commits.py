"""Drift versus unapplied code, and the position of repairs among merges."""

from dataclasses import replace

import pytest

from bot.core.drift.applied_commits import AppliedCommits
from bot.core.rollouts.ordering import compute_queue_position, list_unapplied_elsewhere
from tests.support.builders.rollout_builder import build_affected_root, build_deployment, build_rollout, set_step_states

APP = build_affected_root("app", upstreams=["net"])


def build_app_rollout(rollout_id, state="waiting", mode="on-merge", step_state="pending"):
    return set_step_states(build_rollout(rollout_id, [APP], state, mode), app=step_state)


WAITING = {"active_rollouts": [build_app_rollout(2)]}


@pytest.mark.parametrize(
    ("fields", "is_between_commits", "skip_reason"),
    [
        ({}, False, None),
        ({"active_rollouts": [build_app_rollout(2, mode="repair")]}, False, None),
        ({"active_rollouts": [build_app_rollout(2, "running", step_state="applied")]}, False, None),
        (WAITING, False, "unapplied"),
        ({"active_rollouts": [build_app_rollout(2, "failed", step_state="failed")]}, True, "unapplied"),
        ({"active_rollouts": [build_app_rollout(3)], "newest_merges": {"app": 2}}, True, "unapplied"),
        (WAITING | {"applied": {"app": build_deployment(1), "net": build_deployment(2)}}, True, "unapplied"),
        (WAITING | {"applied": {}}, True, "unapplied"),
        ({"locks": {"app": 7}}, False, "locked"),
        ({"applied": {"app": build_deployment(2, "before-merge")}}, False, "unmerged"),
        ({"applied": {}, "default_branch_applies": False}, False, "other-branch"),
        ({"records_only": True}, False, "record-mode"),
    ],
)
def test_pending_changes_locks_and_modes_determine_the_skip_reason(fields, is_between_commits, skip_reason):
    commits = AppliedCommits(**{"applied": {"app": build_deployment(1)}, **fields})
    assert (commits.is_between_commits(APP), commits.find_skip_reason(APP)) == (is_between_commits, skip_reason)


def test_apply_of_a_root_or_its_upstream_changes_its_version():
    commits = AppliedCommits({"app": build_deployment(1)})
    version = commits.compute_version(APP)
    changes = [{"apply_counts": {"app": 1}}, {"apply_counts": {"net": 1}}, {"applied": {"app": build_deployment(2)}}]
    assert all(replace(commits, **change).compute_version(APP) != version for change in changes)
    assert replace(commits, apply_counts={"db": 1}, **WAITING).compute_version(APP) == version


@pytest.mark.parametrize("state", ["queued", "waiting", "failed"])
@pytest.mark.parametrize("mode", ["on-merge", "before-merge"])
def test_change_neither_waits_for_nor_supersedes_a_repair(state, mode):
    repair, rollout = build_app_rollout(1, state, "repair"), build_app_rollout(2, "queued", mode)
    position = compute_queue_position(rollout, [repair, rollout], {})
    assert (position.takeover, position.behind) == (None, None)
    assert list_unapplied_elsewhere(rollout, [repair, rollout]) == set()


def test_repair_supersedes_nothing_and_blocks_only_while_it_may_be_applying():
    assert compute_queue_position(build_app_rollout(2, "queued", "repair"), [build_app_rollout(1)], {}).takeover is None
    for state, step_state in (("running", "pending"), ("interrupted", "interrupted")):
        repair = build_app_rollout(1, state, "repair", step_state)
        assert compute_queue_position(build_app_rollout(2, "queued"), [repair], {}).behind == repair
