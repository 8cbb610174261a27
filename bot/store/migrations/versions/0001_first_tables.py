"""The first tables."""

import sqlalchemy as sa
from alembic import op

from ledger.store import build_append_only_ddl

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "wavegate_acts",
        sa.Column("id", ID, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("act", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("topic", "source", name="wavegate_acts_once"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "wavegate_applied",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("root", sa.Text, autoincrement=False, nullable=False),
        sa.Column("landing", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("repo", "root"),
    )
    op.create_table(
        "wavegate_board",
        sa.Column("topic", ID, autoincrement=False, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("phase", sa.Text, nullable=False),
        sa.Column("since", sa.DateTime, nullable=False),
        sa.Column("card", sa.Text, nullable=False),
        sa.Column("gates", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("topic"),
    )
    op.create_index("wavegate_board_by_phase", "wavegate_board", ["repo", "phase", "since"])
    op.create_table(
        "wavegate_branches",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("name", sa.Text, autoincrement=False, nullable=False),
        sa.Column("cursor", sa.Text, nullable=False),
        sa.Column("moved_at", sa.DateTime, nullable=False),
        sa.Column("stray", sa.Text, nullable=True),
        sa.Column("stray_since", sa.DateTime, nullable=True),
        sa.PrimaryKeyConstraint("repo", "name"),
    )
    op.create_table(
        "wavegate_chores",
        sa.Column("name", sa.Text, autoincrement=False, nullable=False),
        sa.Column("done_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "wavegate_comments",
        sa.Column("topic", ID, autoincrement=False, nullable=False),
        sa.Column("comment", ID, autoincrement=False, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("handled", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("topic", "comment"),
    )
    op.create_table(
        "wavegate_deliveries",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("delivery", sa.Text, autoincrement=False, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("repo", "delivery"),
    )
    op.create_table(
        "wavegate_landings",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("landing", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wavegate_landings_repo", "wavegate_landings", ["repo"])
    op.create_index("ix_wavegate_landings_topic", "wavegate_landings", ["topic"])
    op.create_table(
        "wavegate_locks",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("identity", sa.Text, autoincrement=False, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.PrimaryKeyConstraint("repo", "identity"),
    )
    op.create_table(
        "wavegate_logs",
        sa.Column("id", ID, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("run", name="wavegate_logs_once"),
        sqlite_autoincrement=True,
    )
    op.create_index("wavegate_logs_by_topic", "wavegate_logs", ["topic", "subject"])
    op.create_table(
        "wavegate_messages",
        sa.Column("id", ID, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Column("is_reply", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("topic", "key", name="wavegate_messages_once"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "wavegate_notes",
        sa.Column("topic", ID, autoincrement=False, nullable=False),
        sa.Column("member", sa.Text, autoincrement=False, nullable=False),
        sa.Column("comment", ID, nullable=True),
        sa.Column("checksum", sa.Text, nullable=True),
        sa.PrimaryKeyConstraint("topic", "member"),
    )
    op.create_table(
        "wavegate_notices",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("channel", ID, nullable=False),
        sa.Column("identifier", sa.Text, nullable=False),
        sa.Column("notice", sa.Text, nullable=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("attempts", ID, nullable=False),
        sa.Column("due", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("topic", "key", "channel", name="wavegate_notices_once"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wavegate_notices_state", "wavegate_notices", ["state"])
    op.create_table(
        "wavegate_observations",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text, autoincrement=False, nullable=False),
        sa.Column("name", sa.Text, autoincrement=False, nullable=False),
        sa.Column("observation", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("repo", "kind", "name"),
    )
    op.create_table(
        "wavegate_plans",
        sa.Column("topic", ID, autoincrement=False, nullable=False),
        sa.Column("root", sa.Text, autoincrement=False, nullable=False),
        sa.Column("generation", ID, nullable=False),
        sa.Column("plan", sa.Text, nullable=False),
        sa.Column("inputs", sa.Text, nullable=True),
        sa.Column("outputs", sa.LargeBinary, nullable=True),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("topic", "root"),
    )
    op.create_table(
        "wavegate_proposals",
        sa.Column("topic", ID, autoincrement=False, nullable=False),
        sa.Column("generation", ID, nullable=False),
        sa.Column("proposal", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("topic"),
    )
    op.create_table(
        "wavegate_pushes",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("push", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("wavegate_pushes_by_place", "wavegate_pushes", ["repo", "place"])
    op.create_table(
        "wavegate_releases",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("identity", sa.Text, autoincrement=False, nullable=False),
        sa.Column("landing", ID, nullable=False),
        sa.Column("applies", ID, nullable=False),
        sa.PrimaryKeyConstraint("repo", "identity"),
    )
    op.create_table(
        "wavegate_replicas",
        sa.Column("replica", sa.Text, autoincrement=False, nullable=False),
        sa.Column("term", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("replica"),
    )
    op.create_table(
        "wavegate_repos",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("default_branch", sa.Text, nullable=False),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("repo"),
    )
    op.create_table(
        "wavegate_restored",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("repo"),
    )
    op.create_table(
        "wavegate_rollouts",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("landing", ID, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("rollout", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wavegate_rollouts_landing", "wavegate_rollouts", ["landing"])
    op.create_index("wavegate_rollouts_by_state", "wavegate_rollouts", ["repo", "state"])
    op.create_table(
        "wavegate_rulesets",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("commit", sa.Text, nullable=False),
        sa.Column("files", sa.Text, nullable=False),
        sa.Column("landing", ID, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wavegate_rulesets_repo", "wavegate_rulesets", ["repo"])
    op.create_table(
        "wavegate_showings",
        sa.Column("id", ID, nullable=False),
        sa.Column("topic", ID, nullable=False),
        sa.Column("shown", sa.Text, nullable=False),
        sa.Column("plans", sa.Text, nullable=False),
        sa.Column("decision", sa.Text, nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_wavegate_showings_topic", "wavegate_showings", ["topic"])
    op.create_table(
        "wavegate_statuses",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("commit", sa.Text, autoincrement=False, nullable=False),
        sa.Column("context", sa.Text, autoincrement=False, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("repo", "commit", "context"),
    )
    op.create_table(
        "wavegate_steps",
        sa.Column("rollout", ID, autoincrement=False, nullable=False),
        sa.Column("root", sa.Text, autoincrement=False, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("landing", ID, nullable=False),
        sa.Column("step", sa.Text, nullable=False),
        sa.Column("touched", sa.Boolean, nullable=False),
        sa.Column("reviewed", sa.Boolean, nullable=False),
        sa.Column("carried", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("rollout", "root"),
    )
    op.create_index("ix_wavegate_steps_landing", "wavegate_steps", ["landing"])
    op.create_index("wavegate_steps_uncarried", "wavegate_steps", ["repo", "carried", "root"])
    op.create_table(
        "wavegate_topics",
        sa.Column("id", ID, nullable=False),
        sa.Column("repo", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("number", ID, nullable=False),
        sa.Column("open", sa.Boolean, nullable=False),
        sa.Column("memory", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("repo", "kind", "number", name="wavegate_topics_once"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "wavegate_unreviewed",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("path", sa.Text, autoincrement=False, nullable=False),
        sa.Column("landing", ID, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("repo", "path", "landing"),
    )
    op.create_table(
        "wavegate_wakeups",
        sa.Column("key", sa.Text, autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "wavegate_watches",
        sa.Column("repo", sa.Text, autoincrement=False, nullable=False),
        sa.Column("watch", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("repo"),
    )
    op.create_table(
        "wavegate_ledger",
        sa.Column("chain", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, autoincrement=False, nullable=False),
        sa.Column("hash", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("change", sa.Text, nullable=True),
        sa.Column("line", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("chain", "seq"),
    )
    op.create_index("wavegate_ledger_by_change", "wavegate_ledger", ["chain", "change"])
    for statement in build_append_only_ddl(op.get_bind().dialect.name):
        op.execute(statement)
