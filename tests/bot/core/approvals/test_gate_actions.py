"""Binding of reviews and commands to published plans."""

from dataclasses import replace

import pytest

from bot.core.approvals.gate_actions import bind_command, bind_review
from forges.model import Review
from tests.support.builders.gate_builder import ANN, PLAN, build_timestamp

OLD, NEW, REBASED = "1" * 40, "2" * 40, "3" * 40
PATCHES = {OLD: "patch", NEW: "another", REBASED: "patch"}
REPLANNED = replace(PLAN, id=2, digest="b" * 64, published_at=build_timestamp(20))
PUSHED = replace(REPLANNED, patch="another")
REPUBLISHED = replace(PLAN, id=2, base="newer", published_at=build_timestamp(20))
UNPUBLISHED = replace(REPLANNED, published_at=None)


def get_bound_plan_id(history, seconds=None, commit=None, head=OLD, last_read_plan_id=None):
    review = Review("1", ANN, "approved", commit, None if seconds is None else build_timestamp(seconds))
    plan = bind_review(review, history, PATCHES, head, last_read_plan_id)
    return plan and plan.id


def test_review_binds_to_plan_published_before_it():
    assert [get_bound_plan_id([PLAN, REPLANNED], seconds, OLD) for seconds in (-1, 0, 1, 20, 21)] == [
        None,
        None,
        1,
        1,
        2,
    ]
    assert get_bound_plan_id([PLAN, UNPUBLISHED], 30, OLD) == 1


def test_review_of_different_patch_is_unbound():
    assert [get_bound_plan_id([PLAN], 10, commit) for commit in (OLD, REBASED, NEW, "4" * 40)] == [1, 1, None, None]
    # GitHub may point an old review at a new head.
    assert get_bound_plan_id([PLAN, PUSHED], 10, NEW, head=NEW) is None


def test_abbreviated_commit_must_identify_one_patch():
    assert [get_bound_plan_id([PLAN], 10, OLD[:length]) for length in (6, 7)] == [None, 1]
    review = Review("1", ANN, "approved", OLD[:7], build_timestamp(10))
    assert bind_review(review, [PLAN], PATCHES | {OLD[:7] + "f" * 33: "another"}, OLD, None) is None


def test_untimed_review_binds_only_if_absent_at_last_read():
    assert [get_bound_plan_id([PLAN], last_read_plan_id=plan_id) for plan_id in (None, 1)] == [None, 1]
    assert [get_bound_plan_id([PLAN, REPLANNED], last_read_plan_id=plan_id) for plan_id in (1, 2)] == [None, 2]
    assert get_bound_plan_id([PLAN, REPUBLISHED], last_read_plan_id=1) == 1
    assert get_bound_plan_id([PLAN, UNPUBLISHED], last_read_plan_id=1) == 1
    assert get_bound_plan_id([PLAN], head=NEW, last_read_plan_id=1) is None


COMMANDS = {
    "bare": (PLAN, 10, None, [PLAN]),
    "bare-after-a-rebase": (REPUBLISHED, 30, None, [PLAN, REPUBLISHED]),
    "digest": (REPLANNED, 30, "b" * 12, [PLAN, REPLANNED]),
    "nothing-shown": ("nothing-shown", 10, None, []),
    "tie": ("too-early", 0, None, [PLAN]),
    "unpublished": ("too-early", 30, "b" * 12, [PLAN, UNPUBLISHED]),
    "digest-needed": ("digest-needed", 30, None, [PLAN, REPLANNED]),
    "colliding": ("digest-needed", 30, "a" * 12, [PLAN, replace(REPLANNED, digest="a" * 12 + "b" * 52)]),
    "outdated": ("outdated", 30, "a" * 12, [PLAN, REPLANNED]),
}


@pytest.mark.parametrize(("expected", "seconds", "digest", "history"), COMMANDS.values(), ids=COMMANDS)
def test_command_binds_to_expected_plan(expected, seconds, digest, history):
    assert bind_command(build_timestamp(seconds), digest, history) == expected
