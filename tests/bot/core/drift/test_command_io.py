"""Parsing of the drift section, cron expressions and the observer's report."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from bot.core.config import cel
from bot.core.config.loader import load_config
from bot.core.config.ruleset import parse_ruleset
from bot.core.config.ruleset_diff import find_altered_rules, has_same_rules
from bot.core.drift.command_io import InvalidObserverReportError, parse_observer_report
from bot.core.drift.model import DriftCheckState
from tests.bot.core.config.test_docs import extract_yaml_examples, parse_table_rows, read_docs_page
from tests.support.builders.sample_rules import encode_files, expect_single_diagnostic

NOW = datetime(2027, 1, 4, 12, 30, tzinfo=UTC)


def build_drift_yaml(rule, dial="apply"):
    return f"drift:\n  dial: {dial}\n  rules:\n    - {{id: r, when: 'true', {rule}}}"


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("drift:\n  schedule: 0 6 * *", 2, "Give five fields"),
        ("drift:\n  schedule: 0 0 6 * * *", 2, "Give five fields"),
        ("drift:\n  schedule: CRON_TZ=Europe/Oslo 0 6 * * *", 2, "in UTC"),
        ("drift:\n  schedule: daily", 2, "not a cron line"),
        ("drift:\n  schedule: 0 24 * * *", 2, "'24' cannot be the hour"),
        ("drift:\n  schedule: R 6 * * *", 2, "cannot be the minute"),
        ("drift:\n  schedule: 0 6 31 2 *", 2, "matches no date"),
        ("drift:\n  schedule: */5 * * * *", 2, "quotes"),
        ("drift:\n  dial: aply", 2, "Did you mean 'apply'"),
        ("drift:\n  budget: 0", 2, "greater than or equal to 1"),
        ("drift:\n  observer: [./look]", 2, "Move it into .wavegate/"),
        ("drift:\n  observer: [.wavegate/look]", 2, "There is no file"),
        ("drift:\n  observer: [look, '{plan}']", 2, "It has {report}"),
        (build_drift_yaml("then: repair", "observe"), 4, "needs 'dial: apply'"),
        (build_drift_yaml("then: run, command: [fix]", "reconcile"), 4, "counts as mutating"),
        (build_drift_yaml("then: run, command: [tell], read_only: true", "observe"), 4, "'dial: reconcile'"),
        (build_drift_yaml("then: run"), 4, "needs a 'command'"),
        (build_drift_yaml("then: repair, read_only: true"), 4, "is for a rule with 'then: run'"),
        (build_drift_yaml("then: repair") + "\napply: record", 4, "nothing is applied"),
        (build_drift_yaml("then: report").replace("'true'", "'wave == 1'"), 4, "Unknown name 'wave'"),
        (build_drift_yaml("then: report").replace("'true'", "'root.'"), 4, "not valid CEL"),
    ],
)
def test_invalid_drift_config_reports_message_and_line(text, line, expected_text):
    diagnostic = expect_single_diagnostic(parse_ruleset, encode_files({"wavegate.yml": text}))
    assert diagnostic.line == line
    assert expected_text in diagnostic.message


@pytest.mark.parametrize(
    ("raw_schedule", "expected_due_at"),
    [
        ('" 0  6 * * *"', "2027-01-05 06:00"),
        ("0 6 * MAR THU", "2027-03-04 06:00"),
        ("0 6 * * 7", "2027-01-10 06:00"),
        ("'*/20 * * * *'", "2027-01-04 12:40"),
        ("'@Daily'", "2027-01-05 00:00"),
    ],
)
def test_schedule_accepts_common_cron_forms(raw_schedule, expected_due_at):
    schedule = load_config(f"drift:\n  schedule: {raw_schedule}".encode()).drift.schedule
    assert f"{DriftCheckState().set_schedule(schedule, NOW).due_at:%Y-%m-%d %H:%M}" == expected_due_at


def test_missed_tick_stays_due_until_it_runs_or_the_schedule_changes():
    state, later = DriftCheckState().set_schedule("0 6 * * *", NOW), NOW + timedelta(days=9)
    assert state.set_schedule("0 6 * * *", later).is_due(later)
    assert not state.advance_schedule(later).is_due(later)
    assert not state.set_schedule("0 7 * * *", later).is_due(later)
    assert state.set_schedule(None, later).due_at is None


@pytest.mark.parametrize(
    ("before", "after", "script", "alters"),
    [
        ("", "drift: {schedule: '@daily'}", "a", False),
        ("", build_drift_yaml("then: repair"), "a", True),
        ("", "drift: {observer: [look]}", "a", True),
        (build_drift_yaml("then: repair"), build_drift_yaml("then: repair, flap_threshold: 9"), "a", True),
        (build_drift_yaml("then: repair"), "", "a", False),
        (
            build_drift_yaml("then: run, command: .wavegate/fix"),
            build_drift_yaml("then: run, command: .wavegate/fix"),
            "b",
            True,
        ),
    ],
)
def test_change_to_drift_actions_requires_every_approval_rule(before, after, script, alters):
    def build_files(text, content):
        return encode_files(
            {"wavegate.yml": f"approvals: [{{targets: [prod], count: 2}}]\n{text}", ".wavegate/fix": content}
        )

    old_files, new_files = build_files(before, "a"), build_files(after, script)
    assert not has_same_rules(old_files, new_files)
    assert bool(find_altered_rules(parse_ruleset(old_files), parse_ruleset(new_files), {})) == alters


@pytest.mark.parametrize(
    ("document", "expected_text"),
    [
        (b"", "cannot be read"),
        (b"\xff", "cannot be read"),
        (b"{}", "resources"),
        ([{"name": "a", "state": "fine"}], "state"),
        ([{"name": "a", "state": "drifted", "destructiv": True}], "destructiv"),
        ([{"name": "a", "state": "drifted"}, {"name": "a", "state": "in-sync"}], "more than once"),
        ([{"name": "--all", "state": "drifted"}], "does not start with"),
        ([{"name": "a\nb", "state": "drifted"}], "printable"),
    ],
)
def test_invalid_observer_report_is_rejected(document, expected_text):
    with pytest.raises(InvalidObserverReportError, match=expected_text):
        parse_observer_report(document if isinstance(document, bytes) else json.dumps({"resources": document}).encode())


def test_drift_docs_examples_match_the_implementation():
    assert all(load_config(text.encode()).drift.rules for text in extract_yaml_examples("drift"))
    assert tuple(row[0].strip("`") for row in parse_table_rows("drift", "Rules")) == cel.DRIFT_VARIABLES
    report = re.search(r'```json\n(\{"resources".*?)```', read_docs_page("drift"), re.DOTALL)[1]
    assert [resource.changes.is_destructive for resource in parse_observer_report(report.encode())] == [
        False,
        True,
        False,
    ]
