"""Counts over all repositories. These queries only read, so they are safe beside a running server."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from bot.core.rollouts.model import FINAL_STATES
from bot.store import tables

UNSENT_STATES = ("pending", "dropped")


@dataclass(frozen=True, slots=True)
class StoreStatistics:
    repository_count: int
    due_job_count: int
    rollout_counts: Mapping[str, int]
    """Unfinished rollouts, by state."""
    notification_counts: Mapping[str, int]
    drift_counts: Mapping[str, int]


def collect_statistics(engine: sa.Engine) -> StoreStatistics:
    """Return the counts that the metrics report."""
    rollout_state, notification_state = tables.rollouts.c.state, tables.notifications.c.state
    observation_query = sa.select(tables.observations.c.observation).where(tables.observations.c.kind == "root")
    with engine.connect() as conn:
        return StoreStatistics(
            repository_count=_count_rows(conn, tables.repos),
            due_job_count=_count_rows(conn, tables.wakeups),
            rollout_counts=_count_rows_by_value(conn, rollout_state, rollout_state.not_in(FINAL_STATES)),
            notification_counts=_count_rows_by_value(conn, notification_state, notification_state.in_(UNSENT_STATES)),
            drift_counts=Counter(observation.state for observation in conn.scalars(observation_query)),
        )


def load_last_webhook_times(engine: sa.Engine) -> dict[str, datetime]:
    """Return the time of the newest accepted webhook, by repository key."""
    repo, received_at = tables.deliveries.c.repo, tables.deliveries.c.at
    with engine.connect() as conn:
        return {row[0]: row[1] for row in conn.execute(sa.select(repo, sa.func.max(received_at)).group_by(repo))}


def _count_rows(conn: sa.Connection, table: sa.Table) -> int:
    return conn.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()


def _count_rows_by_value(
    conn: sa.Connection, column: sa.ColumnElement[str], condition: sa.ColumnElement[bool]
) -> dict[str, int]:
    query = sa.select(column, sa.func.count()).where(condition).group_by(column)
    return {row[0]: row[1] for row in conn.execute(query)}
