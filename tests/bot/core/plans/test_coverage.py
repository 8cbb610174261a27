from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from bot.core.change_set import OPAQUE_TYPE, UNKNOWN, VOLATILE, ChangeSet, Leaf, ResourceChange, is_under_any
from bot.core.plans.coverage import Difference, find_differences, mark_volatile_values
from bot.core.plans.digest import compute_digest
from tests.support.builders.plan_builder import (
    build_changes,
    build_resource_change,
    build_secret_variable,
    generate_change_sets,
    json_objects,
)

OLD, NEW = {"id": "x", "size": 1, "zone": "a"}, {"size": 2, "zone": "a"}
UNKNOWN_ID = {"after_unknown": {"id": True}}
TAINTED = {"resource_fields": {"action_reason": "replace_because_tainted"}, **UNKNOWN_ID}
DEPOSED = {"resource_fields": {"deposed": "1a2b3c4d"}}
MOVED = {"resource_fields": {"previous_address": "thing.old"}}
CREATE = build_resource_change("create", None, NEW, **UNKNOWN_ID)
DELETE_FIRST = build_resource_change("delete create", OLD, NEW, **UNKNOWN_ID)
CREATE_FIRST = build_resource_change("create delete", OLD, NEW, **UNKNOWN_ID)


def build_update(before, after, **change_fields):
    return build_resource_change("update", {"id": "x", **before}, {"id": "x", **after}, **change_fields)


def build_create(after, unknown=None):
    return build_resource_change("create", None, after, after_unknown=unknown)


TWO_ATTRIBUTE_UPDATE = build_update({"cidr": "10/8", "port": 22}, {"cidr": "0/0", "port": 443})
CASES = {
    "the create of a replace": (DELETE_FIRST, CREATE, []),
    "another create": (DELETE_FIRST, build_create({"size": 2}), ["after"]),
    "only the delete of a replace": (DELETE_FIRST, build_resource_change("delete", OLD), ["action"]),
    "only the delete of a create-first replace": (CREATE_FIRST, build_resource_change("delete", OLD), ["action"]),
    "the deposed object": (CREATE_FIRST, build_resource_change("delete", OLD, **DEPOSED), []),
    "another deposed object": (
        CREATE_FIRST,
        build_resource_change("delete", {**OLD, "id": "y"}, **DEPOSED),
        ["object"],
    ),
    "an altered deposed object": (
        CREATE_FIRST,
        build_resource_change("delete", {**OLD, "size": 9}, **DEPOSED),
        ["before"],
    ),
    "a deposed object from a delete-first replace": (
        DELETE_FIRST,
        build_resource_change("delete", OLD, **DEPOSED),
        ["action"],
    ),
    "the live object for the deposed one": (
        build_resource_change("delete", OLD, **DEPOSED),
        build_resource_change("delete", OLD),
        ["object"],
    ),
    "the other order": (CREATE_FIRST, DELETE_FIRST, ["order"]),
    "a replace for a create": (
        CREATE,
        build_resource_change("delete create", {**NEW, "id": "y"}, NEW, **UNKNOWN_ID),
        ["action"],
    ),
    "a replace for a delete": (build_resource_change("delete", OLD), DELETE_FIRST, ["action"]),
    "a delete for a forget": (build_resource_change("forget", OLD), build_resource_change("delete", OLD), ["action"]),
    "a failed create": (CREATE, build_resource_change("delete create", {**NEW, "id": "y"}, NEW, **TAINTED), []),
    "a half-made object": (
        DELETE_FIRST,
        build_resource_change("delete create", {"id": "y", "size": 2}, NEW, **TAINTED),
        [],
    ),
    "someone else's tainted object": (CREATE, build_resource_change("delete create", OLD, NEW, **TAINTED), ["action"]),
    "a failed create, remade otherwise": (
        CREATE,
        build_resource_change("delete create", NEW, OLD, **TAINTED),
        ["after"],
    ),
    "a failed create, remade in the other order": (
        CREATE_FIRST,
        build_resource_change("delete create", NEW, NEW, **TAINTED),
        ["order"],
    ),
    "the old object, since tainted": (DELETE_FIRST, build_resource_change("delete create", OLD, NEW, **TAINTED), []),
    "an object that changed before its delete": (
        build_resource_change("delete", OLD),
        build_resource_change("delete", {**OLD, "a": 1}),
        ["before"],
    ),
    "a tainted replace for an update": (
        build_update(OLD, NEW),
        build_resource_change("delete create", NEW, NEW, **TAINTED),
        ["action"],
    ),
    "a failed create that has the old object's id": (
        DELETE_FIRST,
        build_resource_change("delete create", {**NEW, "id": "x"}, NEW, **TAINTED),
        [],
    ),
    "a failed create with no id": (
        build_create(NEW),
        build_resource_change("delete create", {}, NEW, resource_fields=TAINTED["resource_fields"]),
        [],
    ),
    "a delete for an approved import": (
        build_update({}, {"a": 2}, importing={"id": "x"}),
        build_resource_change("delete", OLD),
        ["action"],
    ),
    "an old value under an unknown": (
        build_update({"a": 1}, {}, after_unknown={"a": True}),
        build_update({"a": 2}, {"a": 3}),
        [],
    ),
    "a forget for an approved import": (
        build_resource_change("no-op", OLD, importing={"id": "x"}),
        build_resource_change("forget", OLD),
        ["action"],
    ),
    "the rest of an update": (
        TWO_ATTRIBUTE_UPDATE,
        build_update({"cidr": "10/8", "port": 443}, {"cidr": "0/0", "port": 443}),
        [],
    ),
    "half an update": (
        TWO_ATTRIBUTE_UPDATE,
        build_update({"cidr": "10/8", "port": 22}, {"cidr": "0/0", "port": 22}),
        ["dropped"],
    ),
    "an update over a hot fix": (
        TWO_ATTRIBUTE_UPDATE,
        build_update({"cidr": "11/8", "port": 22}, {"cidr": "0/0", "port": 443}),
        ["before"],
    ),
    "a removal that is done": (build_update({"a": 1, "b": 1}, {"b": 2}), build_update({"b": 1}, {"b": 2}), []),
    "a removal that is dropped": (
        build_update({"a": 1, "b": 1}, {"b": 2}),
        build_update({"a": 1, "b": 1}, {"a": 1, "b": 2}),
        ["dropped"],
    ),
    "one more removal": (
        build_update({"a": 1, "b": 1}, {"a": 1, "b": 2}),
        build_update({"a": 1, "b": 1}, {"b": 2}),
        ["after"],
    ),
    "an update beside a moved value": (
        build_update({"a": 1, "b": 1}, {"a": 1, "b": 2}),
        build_update({"a": 3, "b": 1}, {"a": 3, "b": 2}),
        [],
    ),
    "an unknown object": (build_create({}, {"a": True}), build_create({"a": {"b": [1]}}), []),
    "an unknown that is unset": (build_create({}, {"a": True}), build_create({}), []),
    "beside an unknown": (
        build_create({"a": {}}, {"a": {"b": True}}),
        build_create({"a": {"b": 1, "c": 1}}),
        ["after"],
    ),
    "above an unknown": (build_create({"a": {}}, {"a": {"b": True}}), build_create({}, {"a": True}), ["after"]),
    "known, now unknown": (build_create({"a": 1}), build_create({}, {"a": True}), ["after"]),
    "a string that says unknown": (build_create({"a": "unknown"}), build_create({"a": "b"}), ["after"]),
    "a number for a string": (build_create({"a": "1"}), build_create({"a": 1}), ["after"]),
    "a neighbouring large number": (build_create({"a": 2**53}), build_create({"a": 2**53 + 1}), ["after"]),
    "a create that sets less": (build_create({"a": 1, "b": 1}), build_create({"a": 1}), ["after"]),
    "the update after a move": (build_update({"a": 1}, {"a": 2}, **MOVED), build_update({"a": 1}, {"a": 2}), []),
    "the move alone": (
        build_update({"a": 1}, {"a": 2}, **MOVED),
        build_resource_change("no-op", OLD, OLD, **MOVED),
        [],
    ),
    "a move as well": (build_update({"a": 1}, {"a": 2}), build_update({"a": 1}, {"a": 2}, **MOVED), ["move"]),
    "the import alone": (
        build_update({}, {"a": 2}, importing={"id": "x"}),
        build_resource_change("no-op", OLD, importing={"id": "x"}),
        [],
    ),
    "another import": (
        build_resource_change("no-op", importing={"id": "x"}),
        build_resource_change("no-op", importing={"id": "y"}),
        ["import"],
    ),
}


@pytest.mark.parametrize(("approved", "current", "expected_kinds"), CASES.values(), ids=CASES)
def test_coverage_reports_expected_difference_kinds(approved, current, expected_kinds):
    assert [
        difference.kind for difference in find_differences(build_changes(approved), build_changes(current))
    ] == expected_kinds


def test_each_invocation_requires_its_own_approval():
    invocation = (ResourceChange("action.a.b", "a", "invoke"),)
    assert not find_differences(ChangeSet(invocation * 2), ChangeSet(invocation * 2))
    assert find_differences(ChangeSet(invocation), ChangeSet(invocation * 2)) == (
        Difference("action.a.b", "invoke", "new"),
    )


@given(generate_change_sets(), st.data())
def test_plan_covers_any_subset_of_its_changes(approved, data):
    subset = ChangeSet(tuple(change for change in approved.changes if data.draw(st.booleans())))
    assert not find_differences(approved, approved)
    assert not find_differences(approved, subset)
    assert len(find_differences(subset, approved)) == len(approved.changes) - len(subset.changes)


def generate_mutations(change):
    for name in ("address", "type", "object_id", "moved_from", "import_id", "deposed"):
        yield replace(change, **{name: "other"})
    yield replace(change, create_first=not change.create_first)
    for action in {"create", "update", "replace", "delete", "forget", "import", "move", "invoke"} - {change.action}:
        if (change.action, action) != ("replace", "create"):
            yield replace(change, action=action)
    yield replace(change, leaves=(*change.leaves, Leaf(("other",), None, "1")))
    unknown_paths = {leaf.path for leaf in change.leaves if leaf.after == UNKNOWN}
    for index, leaf in enumerate(change.leaves):
        if is_under_any(leaf.path, unknown_paths):
            continue
        variants = [
            leaf._replace(**{side: value})
            for side in ("before", "after")
            for value in ('"another"', UNKNOWN, VOLATILE, None)
        ]
        for other in set(variants) - {leaf}:
            yield replace(change, leaves=(*change.leaves[:index], other, *change.leaves[index + 1 :]))
        if leaf.after is not None:
            yield replace(change, leaves=change.leaves[:index] + change.leaves[index + 1 :])


@given(generate_change_sets())
def test_any_single_mutation_is_detected(approved):
    adapter = TypeAdapter(tuple[Difference, ...])
    change = approved.changes[0]
    original = compute_digest("", {"root": ChangeSet((change,))})
    for mutated in generate_mutations(change):
        result = find_differences(approved, ChangeSet((mutated,)))
        assert result, mutated
        assert adapter.validate_json(adapter.dump_json(result)) == result
        assert compute_digest("", {"root": ChangeSet((mutated,))}) != original


@given(json_objects, json_objects, json_objects)
def test_covered_update_results_in_the_approved_values(before, after, other):
    def flatten_values(value):
        return {leaf.path: leaf.after for leaf in build_changes(build_create(value)).changes[0].leaves}

    approved = build_changes(build_update(before, after))
    for name in "abcd":
        for start, end in ((after, after), (before, before), (before, other), (other, after), (other, other)):
            current_before, current_after = {**before, name: start.get(name)}, {**after, name: end.get(name)}
            if not find_differences(approved, build_changes(build_update(current_before, current_after))):
                final_values = flatten_values(current_after)
                assert all(final_values.get(leaf.path) == leaf.after for leaf in approved.changes[0].leaves)
            else:
                assert start is not after


@given(st.sampled_from(["update", "delete create"]), json_objects, json_objects, json_objects, json_objects)
def test_volatile_marks_cover_only_differing_values(actions, before, after, other_before, other_after):
    def build_plan(old, new, size):
        return build_changes(build_resource_change(actions, {**old, "id": "x"}, {**new, "id": "x", "size": size}))

    first, second = build_plan(before, after, 1), build_plan(other_before, other_after, 1)
    marked = mark_volatile_values(first, second)
    assert mark_volatile_values(second, second) == second
    assert not find_differences(marked, first)
    assert not find_differences(marked, second)
    assert [difference.path for difference in find_differences(marked, build_plan(other_before, other_after, 2))] == [
        ("size",)
    ]


def test_volatile_before_value_does_not_relax_the_after_value():
    first, second, third = (
        build_changes(build_update({"a": old}, {"a": new})) for old, new in ((1, 0), (2, 0), (3, 9))
    )
    assert [difference.kind for difference in find_differences(mark_volatile_values(first, second), third)] == ["after"]


def test_object_ids_and_digests_are_never_volatile():
    deletes = [build_changes(build_resource_change("delete", {"id": name})) for name in "xyz"]
    digests = [
        ChangeSet((ResourceChange("plan", OPAQUE_TYPE, "update", (Leaf(("digest",), None, name),)),)) for name in "123"
    ]
    for first, second, third in (deletes, digests):
        assert find_differences(mark_volatile_values(first, second), third)


def test_dropped_removal_is_detected_if_one_plan_masks_its_key():
    before, masked = {"a": 1, "m": {"k": 1, "secret-key": 1}}, build_secret_variable("secret-key")
    full_update, partial_update = (
        build_update(before, {"a": 2, "m": {"k": 1}}),
        build_update(before, {**before, "a": 2}),
    )
    for approved, current in (
        (build_changes(full_update, **masked), build_changes(partial_update)),
        (build_changes(full_update), build_changes(partial_update, **masked)),
    ):
        assert [difference.kind for difference in find_differences(approved, current)] == ["dropped"]


def test_replace_covers_its_tainted_and_deposed_objects():
    remaining_plan = build_changes(
        build_resource_change("create delete", {**NEW, "id": "y"}, NEW, **TAINTED),
        build_resource_change("delete", OLD, **DEPOSED),
    )
    assert not find_differences(build_changes(CREATE_FIRST), remaining_plan)


def test_omitted_leaf_is_uncovered_without_fingerprints():
    approved, (remaining_change,) = (
        build_changes(build_update({"a": 1, "b": 1}, {"b": 2})),
        build_changes(build_update({"b": 1}, {"b": 2})).changes,
    )
    assert [
        difference.kind
        for difference in find_differences(
            approved, ChangeSet((replace(remaining_change, unchanged_fingerprints=None),))
        )
    ] == ["dropped"]
