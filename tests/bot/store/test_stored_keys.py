"""Pins the JSON keys and enumerated values of each stored type, so that renaming a field cannot change them.

A column's keys may change only together with a migration. A ledger line's keys may only be added to.
"""

from pathlib import Path

import pytest
from pydantic import TypeAdapter

from bot.core.approvals.gate_facts import GateFacts
from bot.store import tables
from bot.store.columns import JsonColumn

KEYS_DIRECTORY = Path(__file__).with_name("samples") / "keys"
STORED_TYPES = {
    f"{table.name}.{column.name}": column.type.shape
    for table in tables.metadata.sorted_tables
    for column in table.columns
    if isinstance(column.type, JsonColumn)
} | {"ledger.gate_facts": GateFacts}


def list_key_paths(schema, definitions, path="$", ancestors=()):
    """Yield the JSON path of each key in `schema`, with its values if they are enumerated."""
    if reference := schema.get("$ref"):
        if reference not in ancestors:
            definition = definitions[reference.rpartition("/")[2]]
            yield from list_key_paths(definition, definitions, path, (*ancestors, reference))
        return
    values = schema.get("enum", [schema["const"]] if "const" in schema else [])
    yield " ".join([path, *sorted(map(str, values))])
    children = [(f"{path}.{key}", child) for key, child in schema.get("properties", {}).items()]
    children += [(f"{path}[{index}]", child) for index, child in enumerate(schema.get("prefixItems", []))]
    children += [(f"{path}[*]", schema.get(keyword)) for keyword in ("items", "additionalProperties")]
    children += [(path, child) for child in schema.get("anyOf", [])]
    for child_path, child in children:
        if isinstance(child, dict):
            yield from list_key_paths(child, definitions, child_path, ancestors)


def format_key_paths(stored_type, mode):
    schema = TypeAdapter(stored_type).json_schema(mode=mode, by_alias=True)
    return "".join(f"{path}\n" for path in sorted(set(list_key_paths(schema, schema.get("$defs", {})))))


@pytest.mark.parametrize("mode", ["validation", "serialization"])
@pytest.mark.parametrize("name", STORED_TYPES)
def test_stored_type_has_the_pinned_keys(name, mode):
    assert format_key_paths(STORED_TYPES[name], mode) == (KEYS_DIRECTORY / f"{name}.txt").read_text()
