import re
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.core.approvals import gate
from bot.core.change_set import ChangeSet
from bot.core.config.loader import ConfigError, load_server_config
from bot.core.config.model import Config
from bot.core.plans.pull_request_plan import RootPlan
from bot.core.rollouts.model import Deployment, Rollout, RolloutStatus, Step
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import Root
from bot.core.roots.waves import Wave
from bot.core.status.member_view import MemberView
from bot.core.status.notifications import Notification, list_due_notifications
from bot.core.status.rollout_view import RolloutView
from bot.core.status.tracked_thread import ThreadState, TrackedThread
from bot.render.notifications import build_slack_payload

NOTIFICATION = Notification(
    "failed", "failed", "gitea:acme/infra", "pull/7", None, "", "c" * 40, 1, 2, ("app",), {"create": 1}
)
SECRET_URL = "https://chat.example.test/s3cret"


def list_notifications(states, number=7, **status_fields):
    """Return (detail, wave, *roots) for each due notification of a rollout with one root in each wave."""
    plan = RootPlan("planned", changes=ChangeSet())
    steps = {
        name: Step(AffectedRoot(Root(name, name), ()), 1, state=state, plan=plan) for name, state in states.items()
    }
    waves = tuple(Wave((name,), None, 0) for name in states)
    rollout = Rollout(
        Deployment("merge", "main", "b", "c", "t", "p", 1), RolloutStatus(1, waves=waves, **status_fields), steps
    )
    view = MemberView(
        TrackedThread(1, "gitea:acme/infra", "pull", number, ThreadState()),
        "",
        Config(),
        rollouts=(RolloutView(rollout),),
    )
    notifications = [notification for _, notification in list_due_notifications(view)]
    assert all(build_slack_payload(notification, None) for notification in notifications)
    return [(notification.detail, notification.wave, *notification.roots) for notification in notifications]


@pytest.mark.parametrize(
    ("step_states", "status_fields", "expected"),
    [
        ({"a": "applied", "b": "applying"}, {"state": "running"}, [("applied", 1, "a")]),
        ({"a": "checking"}, {"state": "running"}, []),
        ({"a": "unchanged"}, {"state": "done"}, []),
        ({"a": "unchanged", "b": "check-failed"}, {"state": "failed"}, [("failed", 2, "b")]),
        ({"a": "failed", "b": "pending"}, {"state": "waiting"}, [("failed", 1, "a")]),
        ({"a": "interrupted"}, {"state": "interrupted"}, [("interrupted", 1, "a")]),
        ({"a": "unchanged", "b": "pending"}, {"state": "failed", "cancelled_by": "x"}, [("cancelled", 2, "b")]),
        ({"a": "failed"}, {"state": "superseded"}, []),
        ({"a": "failed"}, {"state": "failed", "number": None}, []),
        ({"a": "recorded"}, {"state": "done", "mode": "record", "record_outcome": "approved"}, []),
        (
            {"a": "recorded"},
            {"state": "done", "mode": "record", "record_outcome": "unapproved"},
            [("unapproved", None, "a")],
        ),
    ],
)
def test_due_notifications_follow_rollout_and_step_states(step_states, status_fields, expected):
    assert list_notifications(step_states, **status_fields) == expected


def test_each_closed_gate_state_has_a_distinct_slack_message():
    closed_states = set(get_args(gate.GateState)) - {"open"}
    assert len(
        {build_slack_payload(replace(NOTIFICATION, detail=state), None)["text"] for state in closed_states}
    ) == len(closed_states)


@given(st.lists(st.lists(st.sampled_from(["<!channel>", "<@U1>", *"`&*|\n>a"]), min_size=1).map("".join), min_size=1))
def test_root_names_are_escaped_for_slack(names):
    text = build_slack_payload(replace(NOTIFICATION, roots=tuple(names)), "https://bot.example.test")["text"]
    headline, roots, _ = text.split("\n")
    assert headline.endswith("<https://bot.example.test/gitea/acme/infra/-/pull/7|acme/infra, pull request 7>")
    assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", roots)
    assert re.fullmatch(r"[, and\dmore]* \(1 create\)", re.sub(r"`[^`]+`", "", roots))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{repos: a/b}", "either 'slack' or 'webhook'"),
        (f"{{repos: a/b, webhook: '{SECRET_URL}'}}", "needs a 'secret'"),
        (f"{{repos: a/b, webhook: '{SECRET_URL}', secret: s3cret}}", "24 bytes in base64"),
        (f"{{repos: infra, slack: '{SECRET_URL}'}}", "matches no 'owner/name'"),
        (f"{{repos: a/b, slak: '{SECRET_URL}'}}", "'slack'"),
        (f"{{repos: a/b, slack: '{SECRET_URL}', events: [fail]}}", "'failed'"),
        (f"{{repos: a/b, slack: ['{SECRET_URL}']}}", "must be text"),
        ("{repos: a/b, slack: chat.example.test/s3cret}", "http or https URL"),
        (f"{{repos: a/b, slack: '\u201c{SECRET_URL}\u201d'}}", "http or https URL"),
        (SECRET_URL, "keys with values"),
    ],
)
def test_invalid_channel_error_omits_secrets(entry, cause):
    with pytest.raises(ConfigError) as error:
        load_server_config(f"notifications:\n  - {entry}\n".encode(), "server.yml")
    assert "server.yml:2" in str(error.value)
    assert cause in str(error.value)
    assert "s3cret" not in str(error.value)
