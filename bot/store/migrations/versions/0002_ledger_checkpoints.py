"""Store the last verified ledger line of each repository, so that a truncation is still detected after a restart."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "wavegate_ledger_checkpoints",
        sa.Column("repo", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
    )
