"""The keys of JSON output are a public interface, so they must not follow a renamed Python field."""

from datetime import UTC, datetime

from bot.core.change_set import ChangeSet
from bot.core.drift.model import DriftDecision, Observation
from bot.core.plans.findings import Finding
from bot.core.plans.pull_request_plan import RootPlan
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import Edge, Layout, Root
from bot.core.util.diagnostic import Diagnostic
from bot.render import roots
from bot.render.note import drift_issue
from bot.render.pages.json_reports import build_root_report


def test_layout_json_has_stable_edge_and_diagnostic_keys():
    edge = Edge("net", "remote_state", "network", "main.tf", 3, ("id",), True)
    diagnostics = (Diagnostic("unreadable", "main.tf", 4),)
    root = Root("app", "app", edges=(edge,), unresolved=diagnostics, problems=diagnostics)
    (root_json,) = roots.build_layout_json(Layout({"app": root}))
    assert root_json["edges"] == [
        {
            "upstream": "net",
            "kind": "remote_state",
            "label": "network",
            "file": "main.tf",
            "line": 3,
            "outputs": ("id",),
            "previewable": True,
        }
    ]
    assert root_json["unresolved"] == root_json["problems"] == [{"message": "unreadable", "file": "main.tf", "line": 4}]


def test_root_report_has_stable_finding_keys():
    plan = RootPlan("planned", ChangeSet(), (Finding("policy", "hold", "needs review", "security"),))
    assert build_root_report(AffectedRoot(Root("app", "app"), ()), plan)["findings"] == [
        {"source": "policy", "effect": "hold", "message": "needs review", "rule": "security"}
    ]


def test_drift_json_has_stable_decision_keys():
    decision = DriftDecision("read", "inspect", "budget", "exited with 1\noutput")
    observation = Observation("app", "unknown", ChangeSet(), "c0ffee", datetime.now(UTC), decision=decision)
    assert drift_issue.build_drift_json({("root", "app"): observation}) == [
        {
            "kind": "root",
            "name": "app",
            "state": "unknown",
            "commit": "c0ffee",
            "action": "read",
            "rule": "inspect",
            "restraint": "budget",
            "detail": "exited with 1",
        }
    ]
