"""Assertions on the rows of a Wavegate database."""

import json

import sqlalchemy as sa

from bot.store import tables
from bot.store.columns import JsonColumn


def assert_rows_round_trip(connection):
    """Assert that every row loads, and that each JSON column is written back with every stored key and value."""
    for table in tables.metadata.sorted_tables:
        connection.execute(sa.select(table)).all()
        for column in (column for column in table.columns if isinstance(column.type, JsonColumn)):
            query = sa.select(column, sa.type_coerce(column, sa.Text).label("stored_text")).where(column.is_not(None))
            for value, stored_text in connection.execute(query):
                written_text = column.type.process_bind_param(value, connection.dialect)
                stored_json = json.loads(stored_text)
                assert drop_added_keys(json.loads(written_text), stored_json) == stored_json, column


def drop_added_keys(value, stored_value):
    """Return `value` without the keys that `stored_value` lacks. A later release may add a field with a default."""
    match value, stored_value:
        case dict(), dict():
            return {key: drop_added_keys(value[key], stored_value[key]) for key in value.keys() & stored_value.keys()}
        case list(), list() if len(value) == len(stored_value):
            return list(map(drop_added_keys, value, stored_value, strict=True))
    return value
