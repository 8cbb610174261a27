import hashlib
import json

import pytest
from hypothesis import given
from pydantic import TypeAdapter

from bot.core.change_set import SENSITIVE, UNKNOWN, ChangeSet, Leaf, ResourceChange, build_forget_change_set, diff_files
from bot.core.plans.command_parser import parse_command_plan
from bot.core.plans.digest import compute_digest, shorten_digest
from bot.core.plans.findings import Finding
from bot.core.plans.outputs import Output
from bot.core.plans.terraform_parser import UnreadablePlanError
from tests.support.builders.plan_builder import (
    HASH_KEY,
    build_changes,
    build_plan_json,
    build_resource_change,
    generate_change_sets,
    json_objects,
    parse_plan_json,
)


def parse_document(content):
    text = content if isinstance(content, bytes) else json.dumps(content).encode()
    return parse_command_plan(text, hash_key=HASH_KEY, checkout="/checkout")


def build_document(**change):
    return {"version": 1, "changes": [{"address": "users", "type": "table", "action": "create", **change}]}


def build_nested_object(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize(
    ("plan_json", "expected_error"),
    [
        (b"", "not valid JSON"),
        (build_plan_json()[:-1], "not valid JSON"),
        (b"[]", "expected form"),
        (b'{"format_version": "1.0", "values": {}}', "planned_values"),
        (build_plan_json(format_version="2.0", resource_changes={}), "format 2.0"),
        (build_plan_json(errored=True), "error"),
        (build_plan_json(complete=False), "incomplete"),
        (build_plan_json(deferred_changes=[{}]), "defers"),
        (build_plan_json(deferred_action_invocations=[{}]), "defers"),
        (build_plan_json(build_resource_change("transmute")), "transmute"),
        (build_plan_json(build_resource_change("read")), "read"),
        (build_plan_json(build_resource_change("create", resource_fields={"mode": "data"})), "kind of object"),
        (build_plan_json(build_resource_change("delete", resource_fields={"type": "output"})), "kind of object"),
        (build_plan_json(build_resource_change("no-op", importing={"unknown": True})), "not known yet"),
        (build_plan_json(build_resource_change("create", None, build_nested_object(150))), "100 deep"),
        (build_plan_json(build_resource_change("create", None, "x")).replace(b'"x"', b"[" * 200_000), "100 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_or_incomplete_plan_is_rejected(plan_json, expected_error):
    with pytest.raises(UnreadablePlanError, match=expected_error):
        parse_plan_json(plan_json)


def test_reads_and_no_ops_are_omitted():
    assert build_changes(
        build_resource_change("no-op", {"a": 1}, {"a": 1}),
        build_resource_change("read", resource_fields={"mode": "data"}),
    ).is_empty


def test_forget_create_is_parsed_as_two_changes():
    changes = build_changes(build_resource_change("forget create", {"id": "x"}, {"size": 2}))
    assert [(change.action, change.object_id) for change in changes.changes] == [("create", None), ("forget", "x")]
    assert not changes.is_destructive


def test_object_id_falls_back_to_identity():
    assert (
        build_changes(build_resource_change("delete", {}, before_identity={"name": "x"})).changes[0].object_id
        == '{"name":"x"}'
    )


@given(json_objects, json_objects)
def test_different_values_parse_to_different_changes(first, second):
    def normalize_value(value):
        return json.dumps({name: child for name, child in value.items() if child is not None}, sort_keys=True)

    for marks in ({}, {"after_sensitive": True}):
        is_equal = build_changes(build_resource_change("create", None, first, **marks)) == build_changes(
            build_resource_change("create", None, second, **marks)
        )
        assert is_equal == (normalize_value(first) == normalize_value(second))


@given(generate_change_sets())
def test_change_set_round_trips_through_json(changes):
    adapter = TypeAdapter(ChangeSet)
    loaded = adapter.validate_json(adapter.dump_json(changes, by_alias=True))
    assert (loaded, [change.unchanged_fingerprints for change in loaded.changes]) == (
        changes,
        [change.unchanged_fingerprints for change in changes.changes],
    )
    assert compute_digest("patch", {"root": loaded}) == compute_digest("patch", {"root": changes})


def test_digest_hashes_the_expected_json_text():
    changes = ChangeSet(
        (
            ResourceChange(
                "thing.é", "thing", "update", (Leaf(("a", 0), None, "1"),), "x", unchanged_fingerprints="ignored"
            ),
        )
    )
    text = (
        '{"patch":"p","plans":{"a":[],"b":[{"action":"update","address":"thing.é",'
        '"leaves":[[["a",0],null,"1"]],"object_id":"x","type":"thing"}]}}'
    )
    expected = hashlib.sha256(text.encode()).hexdigest()
    assert compute_digest("p", {"b": changes, "a": ChangeSet()}) == expected
    assert shorten_digest(expected) == expected[:12]


def test_digest_ignores_order_and_unchanged_values():
    def compute_plan_digest(unchanged_value, step):
        resources = [
            build_resource_change("update", {"a": 1, "seen": unchanged_value}, {"a": 2, "seen": unchanged_value}),
            build_resource_change("create", address="thing.b"),
        ]
        return compute_digest("patch", {"root": build_changes(*resources[::step])})

    assert compute_plan_digest("monday", 1) == compute_plan_digest("tuesday", -1)


def test_file_diffs_and_forgotten_roots_build_change_sets():
    changes = diff_files({"same": b"", "gone": b"", "edited": b"\xff"}, {"same": b"", "new": b"a\n", "edited": b"\xfe"})
    edited, deleted, created = changes.changes
    assert (edited.action, deleted.action, created.action) == ("update", "delete", "create")
    assert edited.leaves[0].before != edited.leaves[0].after
    assert created.leaves == (Leaf(("content",), None, '"a\\n"'),)
    assert build_forget_change_set("prod/db") == ChangeSet((ResourceChange("prod/db", "root", "forget"),))


def test_command_plan_with_a_change_list_is_parsed():
    parsed_plan = parse_document(
        b"""\xef\xbb\xbf{"version": 1, "held": "rotates hunter2-long", "denied": true, "data": [1],\r
        "outputs": {"n": {"value": 0.10000000000000000001, "type": "number"}, "later": {"unknown": true}},
        "changes": [
          {"address": "role", "type": "role", "action": "update", "id": "7", "sensitive": {"password": true},
           "before": {"size": 1}, "after": {"size": 1, "password": "hunter2-long"}, "unknown": {"oid": true}},
          {"address": "001", "type": "migration", "action": "invoke", "after": "\\\\i /checkout/1.sql"}]}"""
    )
    migration, role = parsed_plan.changes.changes
    assert migration == ResourceChange(
        "001", "migration", "invoke", (Leaf(("value",), None, '"\\\\i <checkout>/1.sql"'),)
    )
    assert [(leaf.path, leaf.after[:10]) for leaf in role.leaves] == [(("oid",), UNKNOWN), (("password",), SENSITIVE)]
    assert role.object_id == "7"
    assert parsed_plan.secrets == {"hunter2-long"}
    assert parsed_plan.outputs == {"n": Output("0.10000000000000000001", '"number"'), "later": Output(None)}
    assert parsed_plan.findings == (Finding("planner", "deny"), Finding("planner", "hold", "rotates (sensitive)"))


@pytest.mark.parametrize(("destructive", "empty"), [(False, False), (True, False), (False, True)])
def test_command_plan_with_only_a_digest_is_parsed(destructive, empty):
    changes = parse_document({"digest": "abc", "destructive": destructive, "empty": empty}).changes
    assert (changes.is_destructive, changes.is_empty) == (destructive, empty)
    assert (changes == parse_document({"digest": "abd", "destructive": destructive, "empty": empty}).changes) == empty


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b" \n", "is empty"),
        (b"{'changes': []}", "not valid JSON"),
        (b'{"held": "\xff"}', "not UTF-8"),
        (b'{"changes": [], "denied": true, "denied": false}', "repeats the key `denied`"),
        (b'{"changes": [], "data": NaN}', "NaN"),
        (b"[" * 200_000, "deep"),
        ({}, "needs either"),
        ({"version": 2, "novel": 1}, "version"),
        ({"changes": [], "deneid": True}, "deneid"),
        ({"digest": "a", "empty": False}, "destructive"),
        ({"digest": "a", "empty": "false", "destructive": False}, "bool"),
        ({"digest": "a", "empty": True, "destructive": True}, "both"),
        ({"changes": [], "destructive": True}, "cannot have"),
        ({"changes": [], "outputs": {"a": {}}}, "output a"),
        ({"changes": build_document()["changes"] * 2}, "users twice"),
        (build_document(action="drop"), "action"),
        (build_document(type="output"), "reserved"),
        (build_document(before={}), "no `before`"),
        (build_document(action="delete", after={}), "no `after`"),
        (build_document(after={"password": "x"}, sensitive=["password"]), "shape"),
        (build_document(after={"password": "x"}, sensitive={"pasword": True}), "marks a path"),
        (build_document(after={"a": "\ud800"}), "not UTF-8"),
        (build_document(address="\ud800"), "not UTF-8"),
        (build_document(type="\ud800"), "not UTF-8"),
        (build_document(after={"\ud800": 1}), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_command_plan_reports_its_cause(content, expected_error):
    with pytest.raises(UnreadablePlanError, match=expected_error):
        parse_document(content)
