"""Which earlier changes add their writers to a gate, and which of them a finished step clears."""

import pytest

from bot.core.rollouts.model import Step
from bot.core.rollouts.unapplied_changes import (
    StepRecord,
    UnappliedChange,
    compute_clearance,
    find_unapplied_changes,
    list_unpassed_stages,
)
from bot.core.roots.waves import Wave
from tests.support.builders.rollout_builder import build_affected_root, build_rollout, set_step_states

APP = build_affected_root("app", reads=("app/main.tf", "shared/data.json"), former_names=("old",))


def build_record(deployment_id, root_name="app", touched=True, is_cleared=False, **fields):
    root = build_affected_root(root_name, touched=touched, files=("app/main.tf",) if touched else ())
    return StepRecord(deployment_id, Step(root, deployment_id, **fields), is_cleared)


@pytest.mark.parametrize("root_name", ["app", "old"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {1: UnappliedChange({"app"}, {"app"}, {"app/main.tf"})}),
        ({"state": "unchanged"}, {1: UnappliedChange({"app"}, {"app"}, {"app/main.tf"})}),
        ({"reviewed": True}, {1: UnappliedChange({"app"})}),
        ({"passed_by_rule": True}, {1: UnappliedChange({"app"})}),
        ({"state": "applied"}, {1: UnappliedChange({"app"})}),
        ({"touched": False}, {}),
        ({"is_cleared": True}, {}),
    ],
)
def test_step_is_unapproved_only_if_it_changed_code_without_passing_a_gate(root_name, fields, expected):
    assert find_unapplied_changes([APP], [build_record(1, root_name, **fields)], []) == expected


def test_unreviewed_file_counts_unless_the_step_of_its_deployment_read_it():
    files = [(1, "shared/data.json"), (2, "app/main.tf"), (3, "unread.txt"), (4, "shared/data.json")]
    records = [build_record(2, is_cleared=True), build_record(4, is_cleared=True, reviewed=True)]
    expected_change = UnappliedChange({"app"}, {"app"}, {"shared/data.json"})
    assert find_unapplied_changes([APP], records, files) == {1: expected_change, 4: expected_change}


@pytest.mark.parametrize(
    ("fields", "has_passed"), [({"reviewed": True}, True), ({"passed_by_rule": True}, True), ({}, False)]
)
def test_only_a_step_that_passed_its_gate_clears_unapproved_changes(fields, has_passed):
    clearance = compute_clearance(2, Step(APP, 2, state="unchanged", **fields))
    assert (clearance.includes_unapproved, clearance.paths) == (has_passed, APP.root.reads if has_passed else ())


def test_unpassed_stages_are_the_earlier_ones_with_an_unapplied_root():
    root_names = ["dev", "staging", "app", "later"]
    waves = tuple(Wave((name,), name, tier) for tier, name in enumerate(root_names))
    rollout = set_step_states(build_rollout(1, root_names, "failed", waves=waves), dev="applied", staging="failed")
    assert list_unpassed_stages(1, [APP], [rollout]) == ("staging",)
    assert list_unpassed_stages(1, [APP, build_affected_root("staging")], [rollout]) == ()
