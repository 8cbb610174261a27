"""The stored output of plans and applies."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from bot.store.database import Transaction
from bot.store.tables import logs

ToolLogStage = Literal["plan", "apply"]
RETAINED_RUN_COUNT = 5
"""For each combination of thread, stage and subject."""


@dataclass(frozen=True, slots=True)
class ToolRun:
    key: str
    thread_id: int
    stage: ToolLogStage
    subject: str
    """The root, or the roots that one command applies."""


@dataclass(frozen=True, slots=True)
class ToolLogEntry:
    id: int
    stage: ToolLogStage
    subject: str
    updated_at: datetime


_ENTRY_COLUMNS = logs.c.id, logs.c.stage, logs.c.subject, logs.c.at


def save_logs(transaction: Transaction, texts: Mapping[ToolRun, str]) -> None:
    """Insert or replace the text of each run in `texts`, and delete runs beyond `RETAINED_RUN_COUNT`."""
    for run, text in texts.items():
        if transaction.update_rows(logs, logs.c.run == run.key, text=text, at=transaction.now):
            continue
        columns = {"topic": run.thread_id, "stage": run.stage, "subject": run.subject}
        transaction.insert_row(logs, run=run.key, repo=transaction.repo, at=transaction.now, text=text, **columns)
        expired_ids = sa.select(logs.c.id).filter_by(**columns).order_by(logs.c.id.desc()).offset(RETAINED_RUN_COUNT)
        transaction.conn.execute(logs.delete().where(logs.c.id.in_(expired_ids)))


def list_logs(transaction: Transaction, thread_id: int) -> list[ToolLogEntry]:
    """Return the log entries of `thread_id`, newest first."""
    query = sa.select(*_ENTRY_COLUMNS).filter_by(topic=thread_id).order_by(logs.c.id.desc())
    return [ToolLogEntry(*row) for row in transaction.fetch_rows(query)]


def load_log(transaction: Transaction, thread_id: int, log_id: int) -> tuple[ToolLogEntry, str] | None:
    """Return the entry and the text of the log `log_id`, if it belongs to `thread_id`."""
    rows = transaction.fetch_rows(sa.select(*_ENTRY_COLUMNS, logs.c.text).filter_by(topic=thread_id, id=log_id))
    return (ToolLogEntry(*rows[0][:-1]), rows[0].text) if rows else None
