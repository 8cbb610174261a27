"""Group the fields of a thread's state, and store NULL as the number of an issue that is not on the forge yet."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

THREADS = sa.table("wavegate_topics", sa.column("id"), sa.column("number"), sa.column("memory"))
NEW_PATHS = {
    "pull": "pull_request",
    "queue_head": "merge_queue_head",
    "drift": "tracks_drift",
    "finished": "is_finished",
    "authorship": "history.authorship",
    "patches": "history.patches",
    "read_prose": "history.read_markdown_files",
    "replan": "plan_options.needs_replan",
    "trusted_head": "plan_options.trusted_head",
    "fates": "plan_options.deleted_root_actions",
    "reviews_read_under": "sync_cursor.latest_plan_id",
    "verdicts": "sync_cursor.review_summary",
    "swept_at": "sync_cursor.swept_at",
    "refusals": "publish_retry.failure_count",
    "retry_due": "publish_retry.due_at",
}


def upgrade() -> None:
    with op.batch_alter_table(THREADS.name, table_kwargs={"sqlite_autoincrement": True}) as table:
        table.alter_column("number", nullable=True)
    connection = op.get_bind()
    connection.execute(THREADS.update().where(THREADS.c.number < 0).values(number=None))
    for thread_id in connection.scalars(sa.select(THREADS.c.id)).all():
        is_thread = THREADS.c.id == thread_id
        old_text = connection.execute(sa.select(THREADS.c.memory).where(is_thread)).scalar_one()
        connection.execute(THREADS.update().where(is_thread).values(memory=_group_fields(old_text)))


def _group_fields(old_text: str) -> str:
    state: dict[str, Any] = {}
    for old_key, value in json.loads(old_text).items():
        group, _, key = NEW_PATHS[old_key].rpartition(".")
        (state.setdefault(group, {}) if group else state)[key] = value
    return json.dumps(state, separators=(",", ":"))
