"""If a writer may be unidentified, one of the approvals could be theirs, so each quorum needs one more."""

import pytest

from bot.core.config.model import ApprovalRule
from tests.support.builders.gate_builder import (
    ADMIN,
    ANN,
    AUTHOR,
    BOB,
    build_action,
    build_gate_root,
    build_prior_change,
    decide_actions,
    decide_state,
)

UNKNOWN_PUSHER, BOT_WRITERS = {"unknown_pusher_heads": ("abc", "def")}, {"has_only_bot_writers": True}
CASES = {
    "pusher": (("unknown-pusher",), UNKNOWN_PUSHER),
    "bots": (("bot-writers",), BOT_WRITERS),
    "both": (("unknown-pusher", "bot-writers"), UNKNOWN_PUSHER | BOT_WRITERS),
    "prior-pusher": (("unknown-pusher",), {"prior_changes": (build_prior_change(AUTHOR, **UNKNOWN_PUSHER),)}),
    "prior-bots": (("bot-writers",), {"prior_changes": (build_prior_change(AUTHOR, **BOT_WRITERS),)}),
}


@pytest.mark.parametrize(("expected_reasons", "overrides"), CASES.values(), ids=CASES)
def test_unidentified_writer_requires_one_more_approval(expected_reasons, overrides):
    overrides = overrides | {"rules": (ApprovalRule(extra_for_bots="bot-writers" in expected_reasons),)}
    decision = decide_actions(build_action(), **overrides)
    assert (decision.state, decision.extra_approval_reasons, decision.reviewed_roots) == (
        "waiting",
        expected_reasons,
        (),
    )
    assert decision.rules[0].progress.required_count == 2
    assert decide_state(build_action(), build_action(actor=BOB), **overrides) == "open"


def test_bot_writers_affect_only_rules_with_extra_for_bots():
    decision = decide_actions(build_action(), **BOT_WRITERS)
    assert (decision.state, decision.extra_approval_reasons) == ("open", ())
    rules = (ApprovalRule(), ApprovalRule(extra_for_bots=True))
    assert [rule.progress.required_count for rule in decide_actions(rules=rules, **BOT_WRITERS).rules] == [1, 2]
    assert [rule.progress.required_count for rule in decide_actions(rules=rules).rules] == [1, 1]


def test_extra_approval_must_hold_the_role():
    overrides = {"rules": (ApprovalRule(all=[{"roles": ["@ann", "@bob"]}]),), **UNKNOWN_PUSHER}
    states = [decide_state(build_action(actor=ANN), build_action(actor=user), **overrides) for user in (ADMIN, BOB)]
    assert states == ["waiting", "open"]


def test_root_passed_by_a_rule_needs_no_extra_approval():
    decision = decide_actions(roots=[build_gate_root(policy="never")], **UNKNOWN_PUSHER, **BOT_WRITERS)
    assert (decision.state, decision.extra_approval_reasons) == ("open", ())


@pytest.mark.parametrize("fields", [{"roots": ("dns",)}, {"passed_roots": ("app",)}], ids=["another-root", "passed"])
def test_irrelevant_prior_change_needs_no_extra_approval(fields):
    assert decide_state(build_action(), prior_changes=(build_prior_change(BOB, **fields, **UNKNOWN_PUSHER),)) == "open"
