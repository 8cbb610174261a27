"""Store the state that each root had when it last passed a gate, so that a state is also known by its lineage."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "wavegate_state_owners",
        sa.Column("repo", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("root", sa.Text, primary_key=True, autoincrement=False),
        sa.Column("directory", sa.Text, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("lineage", sa.Text),
    )
