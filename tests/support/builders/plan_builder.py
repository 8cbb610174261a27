"""Builders of Terraform plan JSON, for cases that are slow to produce with a real tool."""

import json

from hypothesis import strategies as st

from bot.core.plans.terraform_parser import parse_terraform_plan

HASH_KEY = b"a key for tests"

attribute_names = st.sampled_from("abcd")
scalars = st.one_of(st.booleans(), st.integers(), st.text(max_size=6), st.none())
json_values = st.recursive(
    scalars, lambda children: st.lists(children, max_size=3) | st.dictionaries(attribute_names, children), max_leaves=6
)
json_objects = st.dictionaries(attribute_names, json_values)


def build_resource_change(
    actions, before=None, after=None, *, address="thing.a", resource_fields=None, **change_fields
):
    change = {"actions": actions.split(), "before": before, "after": after, **change_fields}
    return {"address": address, "mode": "managed", "type": "thing", "change": change, **(resource_fields or {})}


def build_plan_json(*resources, **plan_fields):
    return json.dumps(
        {"format_version": "1.2", "planned_values": {}, "resource_changes": resources, **plan_fields}
    ).encode()


def parse_plan_json(plan_json):
    return parse_terraform_plan(plan_json, hash_key=HASH_KEY, checkout="/checkout")


def build_changes(*resources, **plan_fields):
    return parse_plan_json(build_plan_json(*resources, **plan_fields)).changes


def build_secret_variable(secret):
    return {
        "variables": {"secret": {"value": secret}},
        "configuration": {"root_module": {"variables": {"secret": {"sensitive": True}}}},
    }


@st.composite
def generate_change_sets(draw):
    resources = []
    for name in draw(st.sets(attribute_names, min_size=1)):
        actions = draw(st.sampled_from(["create", "update", "delete", "forget", "delete create", "create delete"]))
        before = None if actions == "create" else {**draw(json_objects), "id": name}
        after = None if actions in ("delete", "forget") else {**draw(json_objects), "id": name, "new": 1}
        marks = st.dictionaries(attribute_names, st.booleans(), max_size=1)
        change_fields = {"after_unknown": draw(marks), "after_sensitive": draw(marks)}
        resources.append(build_resource_change(actions, before, after, address=f"thing.{name}", **change_fields))
    return build_changes(*resources)
