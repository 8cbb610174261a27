"""Deleting expired rows. The ledger, and the records of writers and approvals, never expire."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from bot.store.tables import deliveries, logs, plans

DELIVERY_RETENTION = timedelta(days=7)
"""Longer than any forge allows a webhook to be redelivered."""
LOG_RETENTION = timedelta(days=30)
OUTPUT_RETENTION = timedelta(hours=2)


def prune_expired_rows(engine: sa.Engine, now: datetime) -> None:
    """Delete the deliveries, logs and plan outputs whose retention period has ended at `now`."""
    for statement in (
        deliveries.delete().where(deliveries.c.at < now - DELIVERY_RETENTION),
        logs.delete().where(logs.c.at < now - LOG_RETENTION),
        plans.update().where(plans.c.at < now - OUTPUT_RETENTION, plans.c.outputs.is_not(None)).values(outputs=None),
    ):
        with engine.begin() as conn:
            conn.execute(statement)
