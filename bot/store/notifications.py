"""The outbox of notifications to the operator's channels."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from bot.core.status.notifications import Notification
from bot.store import jobs
from bot.store.database import Transaction
from bot.store.tables import notifications

_MARKER_CHANNEL = 0
"""The channel of the row that marks a key as handled, so that a channel added later gets no old notification."""


@dataclass(frozen=True, slots=True)
class PendingNotification:
    id: int
    identifier: str
    notification: Notification
    created_at: datetime
    attempt_count: int
    due_at: datetime


def add_notification(
    transaction: Transaction, thread_id: int, key: str, notification: Notification, channels: Iterable[int]
) -> None:
    """Enqueue `notification` for each of `channels`, unless `key` was already used for `thread_id`."""
    row = {"repo": transaction.repo, "topic": thread_id, "key": key, "identifier": f"msg_{uuid.uuid4().hex}"}
    row |= {"at": transaction.now, "attempts": 0, "due": transaction.now}
    if transaction.insert_if_absent(notifications, channel=_MARKER_CHANNEL, state="noted", **row):
        for channel in channels:
            transaction.insert_if_absent(notifications, channel=channel, state="pending", notice=notification, **row)
            jobs.enqueue_job(transaction, "notify", channel)


def find_oldest_pending(transaction: Transaction, channel: int) -> PendingNotification | None:
    """Return the oldest pending notification for `channel`, if there is one."""
    columns = (notifications.c[name] for name in ("id", "identifier", "notice", "at", "attempts", "due"))
    query = sa.select(*columns).where(notifications.c.state == "pending", notifications.c.repo == transaction.repo)
    rows = transaction.fetch_rows(query.where(notifications.c.channel == channel).order_by(notifications.c.id).limit(1))
    return PendingNotification(*rows[0]) if rows else None


def finish_notification(
    transaction: Transaction, pending: PendingNotification, state: Literal["sent", "dropped"]
) -> None:
    """Set the final `state` of `pending`, and delete its content."""
    transaction.update_rows(notifications, notifications.c.id == pending.id, state=state, notice=None)


def postpone_notification(
    transaction: Transaction, pending: PendingNotification, channel: int, delay_seconds: float
) -> None:
    """Count a failed attempt to send `pending`, and schedule the next one after `delay_seconds`."""
    due_at = transaction.now + timedelta(seconds=delay_seconds)
    transaction.update_rows(
        notifications, notifications.c.id == pending.id, attempts=pending.attempt_count + 1, due=due_at
    )
    jobs.enqueue_job(transaction, "notify", channel, delay_seconds * 1.1)
