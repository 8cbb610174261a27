"""Column types for typed JSON documents and for timestamps."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import ConfigDict, TypeAdapter


class JsonColumn(sa.TypeDecorator[Any]):
    """A typed value, stored as JSON text. An unknown key is an error, because dropping it would lose data."""

    impl = sa.Text
    cache_ok = True

    def __init__(self, shape: Any, config: ConfigDict | None = None) -> None:
        super().__init__()
        self.shape = shape
        self._adapter: TypeAdapter[Any] = TypeAdapter(shape, config=config)

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else self._adapter.dump_json(value, by_alias=True).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value, extra="forbid")


class UtcTimestamp(sa.TypeDecorator[datetime]):
    """An aware `datetime`, stored as naive UTC because SQLite stores no time zone."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)
