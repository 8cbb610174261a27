"""Ledger lines cannot be migrated, so each version of the decision logic must keep giving the same decisions."""

import gzip
import json
from pathlib import Path

import pytest

from bot.core.approvals.gate import decide_gate
from bot.core.approvals.replay import LOGIC_VERSION, build_gate_line, replay_gate_line
from ledger.errors import LedgerError
from tests.support.builders.gate_builder import AUTHOR, build_action, build_facts

# One line for each case in test_gate, test_validity and test_quorum, written before lines had a version.
VERSION_1_SAMPLES = Path(__file__).parent / "samples" / "gate-lines-version-1.jsonl.gz"


def load_version_1_lines():
    return [json.loads(line) for line in gzip.decompress(VERSION_1_SAMPLES.read_bytes()).splitlines()]


def test_recorded_version_1_lines_still_verify():
    lines = load_version_1_lines()
    assert len(lines) == 159
    assert [difference for line in lines if (difference := replay_gate_line("gate", line))] == []


def test_version_1_lines_are_not_replayed_with_the_current_logic():
    lines = [line for line in load_version_1_lines() if line["decision"]["state"] in ("open", "rejected")]
    differences = {replay_gate_line("gate", line | {"logic_version": 2}) for line in lines}
    assert {
        "it records state 'open', but its facts give 'denied'",
        "it records state 'open', but its facts give 'rejected'",
        "it records state 'rejected', but its facts give 'open'",
    } <= differences


@pytest.mark.parametrize(("key", "value"), [("passed", ["app"]), ("extra_approval", ["bot-writers"])])
def test_replay_detects_a_forged_version_2_field(key, value):
    forged = build_line()
    forged["decision"][key] = value
    assert replay_gate_line("gate", forged) == f"it records {key} {value!r}, but its facts give []"


def build_line(*actions):
    facts = build_facts(*actions)
    return json.loads(json.dumps(build_gate_line(facts, decide_gate(facts))))


def test_replay_detects_a_forged_decision():
    forged = build_line(build_action(actor=AUTHOR))
    forged["decision"]["state"] = "open"
    assert replay_gate_line("gate", forged) == "it records state 'open', but its facts give 'waiting'"


def test_line_records_the_result_of_each_action():
    recorded = build_line(build_action(), build_action(actor=AUTHOR))
    assert [(action["by"], action["result"]) for action in recorded["decision"]["acts"]] == [
        ("ann", "counted"),
        ("author", "writer"),
    ]
    recorded["facts"]["writers"] = []
    assert "it records acts" in replay_gate_line("gate", recorded)


@pytest.mark.parametrize("corruption", [{"facts": {}}, {"facts": None}, {"decision": 7}])
def test_line_with_invalid_facts_fails_replay(corruption):
    assert replay_gate_line("gate", build_line(build_action()) | corruption) == "its facts cannot be read"


def test_new_line_records_the_logic_version():
    assert build_line(build_action())["logic_version"] == LOGIC_VERSION == 2


@pytest.mark.parametrize("version", [0, LOGIC_VERSION + 1, "1", True, None, [1]])
def test_unknown_logic_version_raises_and_names_the_version(version):
    with pytest.raises(LedgerError, match="newer Wavegate") as raised:
        replay_gate_line("gate", build_line(build_action()) | {"logic_version": version})
    assert f"logic_version is {version!r}" in str(raised.value)
