"""The validity of one action. Each invalid case differs in one property from a valid approval."""

from dataclasses import replace

import pytest

from bot.core.approvals.quorum import RoleMembership
from bot.core.change_set import ChangeSet, Dependency
from bot.core.plans.findings import Finding
from forges.model import User
from tests.support.builders.gate_builder import (
    ADMIN,
    ANN,
    AUTHOR,
    BOB,
    LIFETIME_SECONDS,
    PLAN,
    READER,
    ROBOT,
    WAVE,
    build_action,
    build_emergency,
    build_gate_root,
    build_input_change,
    build_prior_change,
    build_timestamp,
    decide_actions,
    decide_state,
)

MANUAL = [build_gate_root(policy="manual")]
DENIED = [build_gate_root(policy="never", findings=(Finding("keep", "deny"),))]
CODE_ONLY = [build_gate_root(changes=ChangeSet(), has_code_change=True)]
NEW_PROVIDER = ChangeSet(dependencies=(Dependency("provider", "provider.a/b/c", "a/b/c", "1.0.0", "0" * 64),))
UNAPPROVED_BASE_CHANGE = build_prior_change(BOB, unapproved=("app",), predating_plan_ids=(PLAN.id,))

INVALID_CASES = {
    "bot": ("bot", [build_action(actor=ROBOT)], {}),
    "listed-bot": ("bot", [build_action(actor=User(ANN.id, "Ann"))], {"bots": ("ann",)}),
    "reader": ("no-access", [build_action(actor=READER)], {}),
    "unknown-account": ("no-access", [build_action(actor=User(99, "ann"))], {}),
    "writer": ("writer", [build_action(actor=AUTHOR)], {}),
    "renamed-writer": ("writer", [build_action(actor=User(AUTHOR.id, "someone-else"))], {}),
    "earlier-writer": ("earlier-writer", [build_action()], {"prior_changes": (build_prior_change(),)}),
    "dismissed": ("dismissed", [build_action(end_reason="dismissed")], {}),
    "revoked": ("revoked", [build_action(), build_action("revoke", seconds=20)], {}),
    "revoked-but-seen-late": ("revoked", [build_action("revoke", seconds=20), build_action()], {}),
    "untimed-then-revoked": (
        "revoked",
        [build_action(seconds=30, has_forge_timestamp=False), build_action("revoke", seconds=20)],
        {},
    ),
    "replaced": (
        "replaced",
        [build_action(), build_action("reject", seconds=20, end_reason="dismissed", dismissed_by=ANN)],
        {},
    ),
    "unbound": ("too-early", [build_action(published_plan_id=None)], {}),
    "tie": ("too-early", [build_action(seconds=0)], {}),
    "unpublished": ("too-early", [build_action()], {"published_plans": {PLAN.id: replace(PLAN, published_at=None)}}),
    "expired": ("expired", [build_action()], {"now": build_timestamp(10 + LIFETIME_SECONDS + 1)}),
    "retargeted": ("retargeted", [build_action()], {"target_branch": "release"}),
    "patch-changed": ("patch-changed", [build_action()], {"patch": "another"}),
    "base-changed": ("base-changed", [build_action()], {"prior_changes": (UNAPPROVED_BASE_CHANGE,)}),
    "spent": ("spent", [build_action(consumed=("app",))], {}),
    "manual": ("manual", [build_action()], {"roots": MANUAL}),
    "manual-of-another-run": ("manual", [build_action(published_plan_id=WAVE.id)], {"roots": MANUAL, "rollout": 2}),
    "not-shown": ("not-shown", [build_action()], {"published_change_sets": {PLAN.id: {}}}),
    "code-only-patch-changed": ("patch-changed", [build_action()], {"roots": CODE_ONLY, "patch": "another"}),
    "code-only-of-another-wave": (
        "not-shown",
        [build_action(published_plan_id=WAVE.id)],
        {"roots": CODE_ONLY, "published_change_sets": {WAVE.id: {}}},
    ),
    "code-only-deferred-with-a-new-provider": (
        "moved",
        [build_action()],
        {"roots": [replace(CODE_ONLY[0], changes=NEW_PROVIDER)], "published_change_sets": {PLAN.id: {}}},
    ),
    "moved": ("moved", [build_action()], {"published_change_sets": {PLAN.id: {"app": build_input_change("three")}}}),
}
VALID_CASES = {
    "plain": ([build_action()], {}),
    "last-second": ([build_action()], {"now": build_timestamp(10 + LIFETIME_SECONDS)}),
    "after-a-revoke": ([build_action("revoke", seconds=5), build_action()], {}),
    "anothers-revoke": ([build_action(), build_action("revoke", BOB, 20)], {}),
    "own-rejection-of-another-root": ([build_action(), build_action("reject", seconds=20, roots=("dns",))], {}),
    "wrote-another-root": ([build_action()], {"prior_changes": (build_prior_change(roots=("dns",)),)}),
    "approved-change-beneath": ([build_action()], {"prior_changes": (replace(UNAPPROVED_BASE_CHANGE, unapproved=()),)}),
    "unapproved-change-that-it-saw": (
        [build_action()],
        {"prior_changes": (replace(UNAPPROVED_BASE_CHANGE, predating_plan_ids=()),)},
    ),
    "wrote-a-passed-change": ([build_action()], {"prior_changes": (build_prior_change(passed_roots=("app",)),)}),
    "code-only-deferred": ([build_action()], {"roots": CODE_ONLY, "published_change_sets": {PLAN.id: {}}}),
    "code-only-manual": ([build_action()], {"roots": [replace(CODE_ONLY[0], policy="manual")]}),
    "code-only-already-applied": ([build_action(consumed=("app",))], {"roots": CODE_ONLY}),
    "spent-on-another-root": ([build_action(consumed=("dns",))], {}),
    "spent-before-the-merge": ([build_action(consumed=("app",))], {"wave": None, "roots": MANUAL}),
    "manual-wave": ([build_action(published_plan_id=WAVE.id)], {"roots": MANUAL}),
    "untimed-on-a-slow-clock": ([build_action(seconds=-5, has_forge_timestamp=False)], {}),
    "another-root-with-nothing-to-do": (
        [build_action()],
        {
            "roots": [build_gate_root(), build_gate_root("dns", ChangeSet())],
            "published_change_sets": {PLAN.id: {"app": build_input_change()}},
        },
    ),
}


@pytest.mark.parametrize(("expected_code", "actions", "overrides"), INVALID_CASES.values(), ids=INVALID_CASES)
def test_invalid_approval_reports_its_reason(expected_code, actions, overrides):
    decision = decide_actions(*actions, **overrides)
    assert (
        decision.state,
        [evaluated.ineligibility and evaluated.ineligibility.code for evaluated in decision.evaluated_actions],
    ) == (
        "waiting",
        [expected_code],
    )


@pytest.mark.parametrize(("actions", "overrides"), VALID_CASES.values(), ids=VALID_CASES)
def test_valid_approval_opens_the_gate(actions, overrides):
    decision = decide_actions(*actions, **overrides)
    assert (decision.state, [action.actor for action in decision.valid_actions]) == ("open", [ANN])


def test_differences_are_relative_to_newest_approved_plan():
    plans = {PLAN.id: {"app": build_input_change("three")}, WAVE.id: {"app": build_input_change("four")}}
    (difference,) = decide_actions(
        build_action(), build_action(actor=BOB, published_plan_id=WAVE.id), published_change_sets=plans
    ).differences["app"]
    assert (difference.approved, difference.current) == ('"four"', '"two"')
    assert (
        decide_actions(
            build_action(),
            build_action(actor=BOB, published_plan_id=WAVE.id),
            published_change_sets=plans | {WAVE.id: {"app": build_input_change()}},
        ).differences
        == {}
    )


def build_override(actor=ADMIN, **overrides):
    return build_action("override", actor, **{"roots": ("app",), "denial_ids": ("keep",)} | overrides)


def test_override_requires_an_overrider():
    assert (decide_state(roots=DENIED), decide_state(build_override(), roots=DENIED)) == ("denied", "open")
    assert decide_state(build_override(ANN), roots=DENIED) == "denied"
    overrides = {"roots": DENIED, "overriders": ("leads",), "membership": RoleMembership({"leads": ("ann",)}, {})}
    assert (decide_state(build_override(ANN), **overrides), decide_state(build_override(ADMIN), **overrides)) == (
        "open",
        "denied",
    )


def test_overrider_team_matches_by_account_id():
    overrides = {"roots": DENIED, "overriders": ("team:a/b",), "membership": RoleMembership({}, {"team:a/b": (ANN,)})}
    assert decide_state(build_override(User(ANN.id, "renamed")), **overrides) == "open"
    assert decide_state(build_override(User(BOB.id, "ann")), **overrides) == "denied"


def test_override_excludes_writers_and_covers_one_root_plan_once():
    assert decide_state(build_override(AUTHOR), roots=DENIED, overriders=("author",)) == "denied"
    assert (
        decide_state(
            build_override(), roots=DENIED, published_change_sets={PLAN.id: {"app": build_input_change("three")}}
        )
        == "denied"
    )
    assert decide_state(build_override(consumed=("app",)), roots=DENIED) == "denied"
    assert decide_actions(build_override(), roots=[*DENIED, replace(DENIED[0], name="dns")]).denied_roots == ("dns",)
    assert decide_state(build_action("lift", ADMIN, roots=("app",)), roots=DENIED) == "denied"


def test_override_lifts_only_its_denial_ids():
    def decide_override(overridden, current):
        overridden_root, root = (replace(DENIED[0], findings=findings) for findings in (overridden, current))
        decision = decide_actions(build_override(denial_ids=overridden_root.denial_ids), roots=[root])
        reason = decision.evaluated_actions[0].ineligibility
        return decision.state, reason and reason.code

    keep, cost = Finding("keep", "deny"), Finding("cost", "deny")
    public, unencrypted = (Finding("main.deny", "deny", message) for message in ("public", "unencrypted"))
    assert decide_override((keep, cost), (cost, Finding("tags", "warn"))) == ("open", None)
    assert decide_override((public,), (public,)) == ("open", None)
    assert decide_override((keep,), (keep, cost)) == ("denied", "other-denial")
    assert decide_override((public,), (public, unencrypted)) == ("denied", "other-denial")
    assert decide_override((), (keep,)) == ("denied", "other-denial")


def test_overridden_root_still_requires_its_quorum():
    roots = [replace(DENIED[0], policy="always")]
    assert (
        decide_state(build_override(), roots=roots),
        decide_state(build_override(), build_action(), roots=roots),
    ) == (
        "waiting",
        "open",
    )


def test_emergency_opens_the_gate_for_one_plan_once():
    assert (
        decide_state(build_emergency(), build_action("reject", BOB), roots=[replace(DENIED[0], policy="manual")])
        == "open"
    )
    assert decide_state(build_emergency(seconds=-5)) == "open"
    assert decide_state(build_emergency(consumed=("app",))) == "waiting"
    assert (
        decide_state(build_emergency(), published_change_sets={PLAN.id: {"app": build_input_change("three")}})
        == "waiting"
    )
    assert decide_state(build_emergency(), patch="another") == "waiting"


def test_emergency_does_not_bypass_missing_facts():
    assert decide_state(build_emergency(), problems=("The team is unreadable.",)) == "unknown"
