"""Builders of gate facts. By default, wave 1 of a merged change updates the root `app`."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from bot.core.approvals.gate import decide_gate
from bot.core.approvals.gate_actions import GateAction, PublishedPlan
from bot.core.approvals.gate_facts import GateFacts, GateRoot, PriorChange
from bot.core.approvals.replay import build_gate_line, replay_gate_line
from bot.core.approvals.writers import Writer
from bot.core.change_set import ChangeSet, Leaf, ResourceChange
from forges.model import AccountPermissions, User

AUTHOR, ANN, BOB, ADMIN, READER, ROBOT = USERS = tuple(
    User(number, login) for number, login in enumerate(("author", "ann", "bob", "admin", "reader", "robot"), 1)
)
PERMISSIONS = {
    user.id: AccountPermissions({ADMIN: "admin", READER: "read"}.get(user, "write"), user == ROBOT) for user in USERS
}
LIFETIME_SECONDS = 1000


def build_timestamp(seconds):
    return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def build_input_change(value="two", before="one", action="update"):
    leaf = Leaf(("input",), json.dumps(before), json.dumps(value))
    return ChangeSet((ResourceChange("thing.a", "thing", action, (leaf,), object_id="a"),))


def build_gate_root(name="app", changes=None, **overrides):
    return GateRoot(name, (name,), changes or build_input_change(), **overrides)


PLAN = PublishedPlan(1, "", "a" * 64, "patch", "main", "base", published_at=build_timestamp(0))
WAVE = replace(PLAN, id=2, digest="b" * 64, wave=1, rollout=1, published_at=build_timestamp(5))


def build_action(kind="approve", actor=ANN, seconds=10, **overrides):
    binding = {} if kind in ("reject", "revoke") else {"published_plan_id": PLAN.id}
    return replace(GateAction(kind, "command", actor, build_timestamp(seconds)), **binding | overrides)


def build_emergency(**overrides):
    return build_action("emergency", User(0, "operator"), via="operator", **overrides)


def build_prior_change(author=ANN, roots=("app",), **overrides):
    return PriorChange("c0ffee", "pull/6", (Writer("opened", author),), roots, **overrides)


def build_facts(*actions, roots=None, **overrides):
    """Return facts with `actions` recorded in order, and two published plans that equal the plans of `roots`."""
    roots = tuple(roots or [build_gate_root()])
    defaults = GateFacts(
        now=build_timestamp(100),
        forge="gitea",
        repository="acme/infra",
        reference="pull/7",
        patch=PLAN.patch,
        target_branch=PLAN.target_branch,
        roots=roots,
        lifetime_seconds=LIFETIME_SECONDS,
        wave=1,
        rollout=1,
        is_merged=True,
        actions=tuple(replace(action, id=number) for number, action in enumerate(actions, 1)),
        published_plans={PLAN.id: PLAN, WAVE.id: WAVE},
        published_change_sets={plan.id: {root.name: root.changes for root in roots} for plan in (PLAN, WAVE)},
        permissions=PERMISSIONS,
        writers=(Writer("opened", AUTHOR),),
    )
    return replace(defaults, **overrides)


def decide_and_replay(facts):
    """Return the decision for `facts`, asserting that its ledger line replays after a JSON round trip."""
    decision = decide_gate(facts)
    assert replay_gate_line("gate", json.loads(json.dumps(build_gate_line(facts, decision)))) is None
    return decision


def decide_actions(*actions, **overrides):
    return decide_and_replay(build_facts(*actions, **overrides))


def decide_state(*actions, **overrides):
    return decide_actions(*actions, **overrides).state
