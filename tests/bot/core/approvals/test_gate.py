"""The conditions under which a gate requires its quorum, or is closed."""

from dataclasses import replace

import pytest

from bot.core.change_set import ChangeSet
from bot.core.config.model import ApprovalRule
from bot.core.plans.findings import Finding
from forges.model import User
from tests.support.builders.gate_builder import (
    ADMIN,
    ANN,
    AUTHOR,
    BOB,
    PLAN,
    READER,
    ROBOT,
    WAVE,
    build_action,
    build_gate_root,
    build_input_change,
    build_prior_change,
    build_timestamp,
    decide_actions,
    decide_state,
)

ALLOW, WARN, HOLD = (Finding("row", effect) for effect in ("allow", "warn", "hold"))
ONE, TWO = ApprovalRule(count=1), ApprovalRule(count=2)
FINANCE = ApprovalRule(name="finance", on_hold=True, roles=("@bob",))
DIRECT_PUSH = build_prior_change(BOB, unapproved=("app",), is_direct_push=True)
CODE_ONLY_ROOT = build_gate_root(changes=ChangeSet(), has_code_change=True)

QUORUM_CASES = {
    "always": (True, build_gate_root(), {}),
    "never": (False, build_gate_root(policy="never"), {}),
    "update": (False, build_gate_root(policy="on-destructive"), {}),
    "delete": (True, build_gate_root(changes=build_input_change(action="delete"), policy="on-destructive"), {}),
    "manual": (True, build_gate_root(policy="manual", findings=(ALLOW,)), {}),
    "empty": (False, build_gate_root(changes=ChangeSet(), policy="manual"), {}),
    "code-only": (True, CODE_ONLY_ROOT, {}),
    "code-only-never": (False, replace(CODE_ONLY_ROOT, policy="never"), {}),
    "code-only-on-destructive": (False, replace(CODE_ONLY_ROOT, policy="on-destructive"), {}),
    "code-only-direct": (True, replace(CODE_ONLY_ROOT, policy="never"), {"is_direct_push": True}),
    "allow": (False, build_gate_root(findings=(ALLOW,)), {"rules": (TWO,)}),
    "allow-and-warn": (True, build_gate_root(findings=(ALLOW, WARN)), {}),
    "hold": (True, build_gate_root(policy="never", findings=(ALLOW, HOLD)), {}),
    "targeted": (
        True,
        build_gate_root(policy="never", findings=(ALLOW,)),
        {"rules": (ApprovalRule(targets=("app",)),)},
    ),
    "targeted-elsewhere": (False, build_gate_root(policy="never"), {"rules": (ApprovalRule(targets=("dns",)),)}),
    "former-name": (
        True,
        replace(build_gate_root(policy="never"), labels=("app", "prod/app")),
        {"rules": (ApprovalRule(targets=("prod/**",)),)},
    ),
    "floor": (True, build_gate_root(policy="never", findings=(ALLOW,)), {"floor": (ONE,)}),
    "after-a-direct-push": (True, build_gate_root(policy="never"), {"prior_changes": (DIRECT_PUSH,)}),
    "after-a-direct-push-elsewhere": (
        False,
        build_gate_root(policy="never"),
        {"prior_changes": (replace(DIRECT_PUSH, unapproved=("dns",)),)},
    ),
    "direct": (True, build_gate_root(policy="never", findings=(ALLOW,)), {"is_direct_push": True}),
}


@pytest.mark.parametrize(("is_required", "root", "overrides"), QUORUM_CASES.values(), ids=QUORUM_CASES)
def test_quorum_requirement(is_required, root, overrides):
    assert decide_state(roots=[root], **overrides) == ("waiting" if is_required else "open")
    assert decide_state(build_action(published_plan_id=WAVE.id), roots=[root], **overrides) == "open"


RULE_SOURCE_CASES = {
    "own": {"rules": (ONE, TWO)},
    "floor": {"rules": (ONE,), "floor": (TWO,)},
    "altered": {"roots": [build_gate_root(extra_rules=(TWO,))]},
    "held": {"rules": (FINANCE,), "roots": [build_gate_root(findings=(replace(HOLD, rule="finance"),))]},
    "of-one-root": {
        "rules": (ApprovalRule(targets=("dns",), count=2),),
        "roots": [build_gate_root(), build_gate_root("dns")],
    },
}


@pytest.mark.parametrize("overrides", RULE_SOURCE_CASES.values(), ids=RULE_SOURCE_CASES)
def test_rules_from_every_source_are_enforced(overrides):
    assert (
        decide_state(build_action(), **overrides),
        decide_state(build_action(), build_action(actor=BOB), **overrides),
    ) == (
        "waiting",
        "open",
    )


def test_on_hold_rule_is_ignored_without_a_hold():
    assert (decide_state(rules=(FINANCE,)), decide_state(build_action(), rules=(FINANCE,))) == ("waiting", "open")


UNKNOWN_FACT_CASES = {
    "forge": ("no team", {"problems": ("no team",)}),
    "policy": (
        "app: row: boom",
        {"roots": [build_gate_root(policy="never", findings=(Finding("row", "error", "boom"),))]},
    ),
    "rule": ("needs the rule gone", {"roots": [build_gate_root(findings=(replace(HOLD, rule="gone"),))]}),
}


@pytest.mark.parametrize(("expected_problem", "overrides"), UNKNOWN_FACT_CASES.values(), ids=UNKNOWN_FACT_CASES)
def test_missing_facts_close_the_gate(expected_problem, overrides):
    decision = decide_actions(build_action(), build_action("override", ADMIN, roots=("app",)), **overrides)
    assert (decision.state, expected_problem in decision.problems[0]) == ("unknown", True)


def test_reviewed_roots_require_quorum_and_complete_facts():
    overrides = {"roots": [build_gate_root(policy="never")]}
    assert (decide_actions(**overrides).reviewed_roots, decide_actions(build_action(), **overrides).reviewed_roots) == (
        (),
        ("app",),
    )
    assert decide_actions(build_action(), roots=[build_gate_root(policy="manual")]).reviewed_roots == ("app",)
    assert decide_actions(build_action(), build_action("reject", BOB)).reviewed_roots == ()
    empty_decision = decide_actions(build_action(), roots=[build_gate_root(changes=ChangeSet())], problems=("no team",))
    assert (empty_decision.state, empty_decision.reviewed_roots) == ("open", ())


REJECTION = build_action("reject", BOB, 20)
APP_REJECTION = replace(REJECTION, roots=("app",))
LIFT = build_action("lift", ADMIN, 30, roots=("app",))
ONLY_DNS = {"published_change_sets": {PLAN.id: {"app": build_input_change()}, WAVE.id: {"dns": build_input_change()}}}
REPLACED = replace(REJECTION, via="review", end_reason="replaced")


def build_dismissal(dismisser, reason="Resolved."):
    return replace(REJECTION, via="review", end_reason="dismissed", dismissed_by=dismisser, dismissal_reason=reason)


REJECTION_CASES = {
    "active": ("rejected", [REJECTION], {}),
    "no-quorum-needed": ("rejected", [REJECTION], {"roots": [build_gate_root(policy="never")]}),
    "by-a-writer": ("rejected", [replace(REJECTION, actor=AUTHOR)], {}),
    "by-a-reader": ("open", [replace(REJECTION, actor=READER)], {}),
    "by-a-bot": ("open", [replace(REJECTION, actor=ROBOT)], {}),
    "of-another-root": ("open", [replace(REJECTION, roots=("dns",))], {}),
    "by-a-former-maintainer": ("rejected", [replace(REJECTION, actor=READER, was_actor_eligible=True)], {}),
    "by-a-deleted-account": ("rejected", [replace(REJECTION, actor=User(99, "ghost"), was_actor_eligible=True)], {}),
    "later-listed-as-a-bot": ("rejected", [replace(REJECTION, was_actor_eligible=True)], {"bots": ("bob",)}),
    "of-a-code-change": ("rejected", [REJECTION], {"roots": [replace(CODE_ONLY_ROOT, policy="never")]}),
    "dismissed-by-the-objector": ("open", [build_dismissal(BOB, "")], {}),
    "dismissed-by-an-overrider": ("open", [build_dismissal(ADMIN)], {}),
    "dismissed-without-a-reason": ("rejected", [build_dismissal(ADMIN, " ")], {}),
    "dismissed-by-a-maintainer": ("rejected", [build_dismissal(ANN)], {}),
    "dismissed-by-a-writer": ("rejected", [build_dismissal(AUTHOR)], {"overriders": ("author",)}),
    "dismissed-by-an-unknown-user": ("rejected", [build_dismissal(None)], {}),
    "dismissed-and-restored": ("rejected", [replace(build_dismissal(ADMIN), end_reason=None)], {}),
    "replaced": ("open", [REPLACED, replace(build_dismissal(BOB), timestamp=build_timestamp(30))], {}),
    "replaced-by-an-older-review": ("rejected", [build_action(actor=BOB, via="review"), REPLACED], {}),
    "revoked": ("open", [REJECTION, build_action("revoke", BOB, 30)], {}),
    "revoked-by-an-edit": ("rejected", [REJECTION, build_action("revoke", BOB, 30, is_actor_proven=False)], {}),
    "revoked-beforehand": ("rejected", [REJECTION, build_action("revoke", BOB, 15)], {}),
    "revoked-by-the-logins-new-owner": ("rejected", [REJECTION, build_action("revoke", User(ADMIN.id, "bob"), 30)], {}),
    "approved": ("open", [APP_REJECTION, build_action(actor=BOB, seconds=30, published_plan_id=WAVE.id)], {}),
    "overrode-something": ("rejected", [REJECTION, build_action("override", BOB, 30, roots=("app",))], {}),
    "approved-another-wave": (
        "rejected",
        [REJECTION, build_action(actor=BOB, seconds=30, published_plan_id=WAVE.id)],
        ONLY_DNS,
    ),
    "approved-a-plan-without-it": (
        "rejected",
        [APP_REJECTION, build_action(actor=BOB, seconds=30, published_plan_id=None)],
        {},
    ),
    "approved-the-whole": ("open", [REJECTION, build_action(actor=BOB, seconds=30, published_plan_id=None)], {}),
    "untimed-approval-seen-first": (
        "rejected",
        [build_action(actor=BOB, seconds=30, has_forge_timestamp=False), REJECTION],
        {},
    ),
    "lifted": ("open", [REJECTION, LIFT], {}),
    "lifted-before-the-merge": ("open", [REJECTION, LIFT], {"is_merged": False, "wave": None}),
    "lifted-by-a-writer": ("rejected", [REJECTION, replace(LIFT, actor=AUTHOR)], {"overriders": ("author",)}),
    "lifted-beforehand": ("rejected", [LIFT, build_action("reject", BOB, 40)], {}),
    "lifted-for-one-root": ("rejected", [REJECTION, LIFT], {"roots": [build_gate_root(), build_gate_root("dns")]}),
    "lifted-by-no-overrider": ("rejected", [REJECTION, replace(LIFT, actor=ANN)], {}),
}


@pytest.mark.parametrize(("expected", "actions", "overrides"), REJECTION_CASES.values(), ids=REJECTION_CASES)
def test_rejection_sets_gate_state(expected, actions, overrides):
    assert decide_state(build_action(), *actions, **overrides) == expected


PASSED_CASES = {
    "never": (("app",), [], {}),
    "allow": (("app",), [], {"policy": "always", "findings": (ALLOW,)}),
    "code-only": (("app",), [], {"changes": ChangeSet(), "has_code_change": True}),
    "another-root-rejected": (("app",), [replace(REJECTION, roots=("dns",))], {}),
    "unchanged": ((), [], {"changes": ChangeSet()}),
    "guarded": ((), [build_action()], {"policy": "always"}),
    "rejected": ((), [REJECTION], {}),
    "denied": ((), [], {"findings": (Finding("row", "deny"),)}),
    "policy-error": ((), [], {"findings": (Finding("row", "error"),)}),
}


@pytest.mark.parametrize(("expected", "actions", "fields"), PASSED_CASES.values(), ids=PASSED_CASES)
def test_passed_roots_are_decided_per_root(expected, actions, fields):
    roots = [build_gate_root(**{"policy": "never"} | fields), build_gate_root("dns")]
    assert decide_actions(*actions, roots=roots).passed_roots == expected
    assert decide_actions(*actions, roots=roots, problems=("no team",)).passed_roots == ()
