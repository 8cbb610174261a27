"""The queue position and the progress of one rollout."""

from dataclasses import replace

from bot.core.config.model import Config
from bot.core.rollouts.model import compute_progress
from bot.core.rollouts.ordering import (
    QueuePosition,
    compute_queue_position,
    compute_queued_progress,
    list_unapplied_elsewhere,
    select_replan_deployment,
)
from bot.core.roots.affected_roots import compute_waves
from bot.core.roots.waves import Wave
from bot.core.util.diagnostic import Diagnostic
from tests.support.builders.rollout_builder import build_affected_root, build_deployment, build_rollout, set_step_states


def test_merges_are_ordered_only_if_they_share_a_root_or_state():
    older = build_rollout(1, [build_affected_root("a", state="s3://a")])
    for roots in ("ab", [build_affected_root("renamed", state="s3://a")], [build_affected_root("new", upstreams="a")]):
        assert compute_queue_position(build_rollout(2, roots), [older], {}) == QueuePosition(behind=older)
    assert compute_queue_position(build_rollout(2, "b"), [older], {}) == QueuePosition()
    assert compute_queue_position(older, [build_rollout(2, "a")], {}) == QueuePosition()


def test_running_or_interrupted_apply_blocks_overlapping_rollouts():
    running = build_rollout(2, "a", "running", "before-merge")
    assert compute_queue_position(build_rollout(1, "a"), [running], {}) == QueuePosition(behind=running)
    interrupted = set_step_states(build_rollout(1, "ab", "waiting"), a="interrupted")
    assert compute_queue_position(build_rollout(2, "ab"), [interrupted], {}) == QueuePosition(behind=interrupted)
    assert compute_queue_position(build_rollout(2, "b"), [interrupted], {}).takeover.root_names == ("b",)


def test_merge_takes_over_a_root_only_if_every_older_merge_of_it_has_stalled():
    stalled, second, third = build_rollout(1, "ab", "waiting"), build_rollout(2, "a"), build_rollout(3, "a")
    assert compute_queue_position(second, [stalled, third], {}).takeover.root_names == ("a",)
    assert compute_queue_position(third, [stalled, second], {}) == QueuePosition(behind=second)
    assert compute_queue_position(build_rollout(0, "a"), [stalled], {}) == QueuePosition()
    before_merge = build_rollout(2, "a", mode="before-merge")
    assert compute_queue_position(before_merge, [stalled], {}) == QueuePosition(behind=stalled)


def test_lock_blocks_every_thread_except_its_holder():
    assert compute_queue_position(build_rollout(1, "ab"), [], {"a": 2}) == QueuePosition(locked_by=2)
    locked_out = [build_rollout(1, "ab", "held"), build_rollout(0, "b", mode="before-merge")]
    assert compute_queue_position(build_rollout(2, "ab", mode="before-merge"), locked_out, {"a": 2}) == QueuePosition()


def test_newer_merge_inherits_only_its_own_remaining_roots_with_their_former_names():
    older = build_rollout(1, ["a", "done", build_affected_root("old", state="s3://b")], "failed")
    older = set_step_states(older, done="applied", a="failed")
    newer = build_rollout(2, ["done", build_affected_root("b", state="s3://b")])
    takeover = compute_queue_position(newer, [older, newer], {}).takeover
    (step,) = takeover.inheriting_steps
    assert (takeover.root_names, takeover.replan_names) == (("old",), ())
    assert (step.origin_deployment_id, step.inherited_thread_ids, step.affected_root.labels) == (1, (1,), ("b", "old"))


def test_root_waits_only_for_older_changes_of_another_member():
    others = [build_rollout(1, "a", "waiting", member="net"), build_rollout(3, "b", member="net")]
    assert list_unapplied_elsewhere(build_rollout(2, "c"), others) == {"a"}


def compute_rollout_progress(rollout, config=None, unapplied_elsewhere=()):
    roots = {name: step.affected_root for name, step in rollout.steps.items()}
    return compute_progress(compute_waves(roots, config or Config(), roots), rollout.steps, unapplied_elsewhere)


def test_failure_blocks_dependents_and_later_stages_and_finished_steps_do_not_rerun():
    rollout = build_rollout(1, ["a", build_affected_root("b", "a"), "c", "d", "e"])
    config = Config(waves=[{"name": "first", "targets": list("abcd")}])
    progress = compute_rollout_progress(set_step_states(rollout, a="failed", d="applied"), config)
    assert (progress.done, progress.failed, progress.ready) == (("d",), ("a",), ("c",))
    assert progress.blocked == {"b": "a", "e": "a"}


def test_root_held_by_another_member_does_not_block_its_tier():
    held_root = build_affected_root("a", "x")
    rollout = build_rollout(1, [held_root, build_affected_root("b", "a"), "c"])
    assert compute_rollout_progress(rollout, unapplied_elsewhere=["x"]).ready == ("c",)
    assert compute_rollout_progress(set_step_states(rollout, c="applied"), unapplied_elsewhere=["x"]).held_by == ("x",)
    cyclic_root = replace(held_root, root=replace(held_root.root, problems=(Diagnostic("A cycle."),)))
    assert compute_rollout_progress(build_rollout(1, [cyclic_root]), unapplied_elsewhere=["x"]).held_by == ()


def test_new_dependent_waits_for_the_upstream_of_a_stalled_merge():
    older, newer = build_rollout(1, "a", "waiting"), build_rollout(2, [build_affected_root("new", upstreams="a")])
    newer = replace(newer, status=replace(newer.status, waves=(Wave(("new",), None, 0),)))
    assert compute_queued_progress(newer, [older, newer]).held_by == ("a",)


def test_replan_uses_only_the_newest_merge_that_has_run_on_its_root():
    older, applied = build_rollout(1, "a", "running"), build_deployment(2)
    step = older.steps["a"]
    successor = replace(build_rollout(3, "a", "waiting"), steps={"a": step})
    assert select_replan_deployment(older, step, [older], applied, newest_merge=2) == applied
    assert select_replan_deployment(older, step, [older], applied, newest_merge=3) is None
    assert select_replan_deployment(older, step, [older, successor], applied, newest_merge=2) is None
