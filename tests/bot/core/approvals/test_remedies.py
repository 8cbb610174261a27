"""The decision reports when too few eligible approvers exist, and how to proceed."""

import pytest

from bot.core.approvals.gate import decide_gate
from bot.core.approvals.replay import build_gate_line
from bot.core.config.model import ApprovalRule
from forges.model import User
from tests.support.builders.gate_builder import (
    ANN,
    AUTHOR,
    BOB,
    build_action,
    build_emergency,
    build_facts,
    build_prior_change,
    decide_actions,
)

OPEN_PULL_REQUEST = {"wave": None, "is_merged": False, "maintainers": (AUTHOR, ANN)}
ACCESS = ("grant-access", "emergency")
CASES = {
    "one-candidate": ((), [], {}),
    "maintainers-unknown": ((), [], {"maintainers": None}),
    "only-the-author": (ACCESS, [], {"maintainers": (AUTHOR,)}),
    "renamed-author": (ACCESS, [], {"maintainers": (User(AUTHOR.id, "renamed"),)}),
    "listed-bot": (ACCESS, [], {"bots": ("ann",)}),
    "count-too-high": (ACCESS, [build_action()], {"rules": (ApprovalRule(count=2),)}),
    "one-approved": ((), [build_action()], {"rules": (ApprovalRule(count=2),), "maintainers": (AUTHOR, ANN, BOB)}),
    "prior-writer": (("approve-prior-change", *ACCESS), [], {"prior_changes": (build_prior_change(),)}),
    "prior-writer-merged": (ACCESS, [], {"prior_changes": (build_prior_change(),), "is_merged": True}),
    "unknown-pusher": (("reopen", *ACCESS), [], {"unknown_pusher_heads": ("abc",)}),
    "unknown-pusher-merged": (ACCESS, [], {"unknown_pusher_heads": ("abc",), "is_merged": True}),
    "role-of-writers": (("change-rule", "emergency"), [], {"rules": (ApprovalRule(roles=("@author",)),)}),
    "emergency": ((), [build_emergency()], {"maintainers": (AUTHOR,)}),
    "unreadable-team": ((), [], {"rules": (ApprovalRule(roles=("team:a/b",)),), "problems": ("no team",)}),
}


@pytest.mark.parametrize(("expected", "actions", "overrides"), CASES.values(), ids=CASES)
def test_remedies_for_unsatisfiable_quorum(expected, actions, overrides):
    assert decide_actions(*actions, **OPEN_PULL_REQUEST | overrides).remedies == expected


def test_outdated_maintainers_do_not_close_the_gate():
    decision = decide_actions(build_action(), maintainers=(AUTHOR,))
    assert (decision.state, decision.remedies) == ("open", ())


def test_ledger_line_omits_maintainers():
    facts = build_facts(maintainers=(ANN, BOB))
    assert build_gate_line(facts, decide_gate(facts))["facts"]["maintainers"] is None
