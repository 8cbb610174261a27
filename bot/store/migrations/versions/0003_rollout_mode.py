"""Replace a rollout's three flags with `mode`, rename the deployment kind `early`, and drop `needs_rules`."""

import json
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

type Document = dict[str, Any]
MODES_BY_FLAG = {"record": "record", "early": "before-merge", "repair": "repair"}


def upgrade() -> None:
    _rewrite_documents("wavegate_rollouts", ["id"], "rollout", _replace_flags_with_mode)
    _rewrite_documents("wavegate_landings", ["id"], "landing", _rename_deployment_kind)
    _rewrite_documents("wavegate_applied", ["repo", "root"], "landing", _rename_deployment_kind)
    _rewrite_documents("wavegate_steps", ["rollout", "root"], "step", _drop_needs_rules_from_step)
    _rewrite_documents("wavegate_proposals", ["topic"], "proposal", _drop_needs_rules_from_proposal)


def _rewrite_documents(
    table_name: str, key_names: list[str], column_name: str, update_document: Callable[[Document], None]
) -> None:
    """Call `update_document` on the JSON in `column_name` of each row. Rows are read singly: plans can be large."""
    connection = op.get_bind()
    table = sa.table(table_name, *map(sa.column, [*key_names, column_name]))
    for key in connection.execute(sa.select(*(table.c[name] for name in key_names))).mappings().all():
        conditions = [table.c[name] == value for name, value in key.items()]
        document = json.loads(connection.execute(sa.select(table.c[column_name]).where(*conditions)).scalar_one())
        update_document(document)
        text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
        connection.execute(table.update().where(*conditions).values({column_name: text}))


def _replace_flags_with_mode(rollout: Document) -> None:
    modes = [mode for flag, mode in MODES_BY_FLAG.items() if rollout.pop(flag, False)]
    rollout["mode"] = modes[0] if modes else "on-merge"


def _rename_deployment_kind(deployment: Document) -> None:
    if deployment["kind"] == "early":
        deployment["kind"] = "before-merge"


def _drop_needs_rules_from_step(step: Document) -> None:
    step["target"].pop("needs_rules", None)


def _drop_needs_rules_from_proposal(proposal: Document) -> None:
    for affected_root in proposal["scope"]["targets"].values() if proposal["scope"] else ():
        affected_root.pop("needs_rules", None)
