"""Builds, exports and verifies ledgers for tests."""

import json
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from ledger.export import ExportFilters, export_lines
from ledger.store import Ledger, build_append_only_ddl, metadata
from ledger.verification import Checkpoint, verify_ledger

SECRET = b"a master secret for tests only"
START_TIME = datetime(2027, 1, 1, 12, tzinfo=UTC)
INFRA, WEB = "gitea:acme/infra", "github:acme/web"


def create_tables(engine):
    with engine.begin() as connection:
        metadata.create_all(connection)
        for statement in build_append_only_ddl(engine.dialect.name):
            connection.exec_driver_sql(statement)
    return engine


class LedgerBuilder:
    def __init__(self, engine=None, ledger=None):
        self.engine = engine or create_tables(sa.create_engine("sqlite://"))
        self.ledger = ledger or Ledger(SECRET)

    def append_line(self, chain=INFRA, kind="plan", data=None, *, day=0, **metadata_fields):
        with self.engine.begin() as connection:
            return self.ledger.append_line(
                connection, chain, kind, data or {}, timestamp=START_TIME + timedelta(days=day), **metadata_fields
            )

    def rotate_key(self):
        with self.engine.begin() as connection:
            return self.ledger.rotate_key(connection, timestamp=START_TIME)

    def get_signing_key(self):
        with self.engine.connect() as connection:
            return self.ledger.get_signing_key(connection)

    def export_lines(self, **filters):
        with self.engine.connect() as connection:
            return list(export_lines(self.ledger, connection, ExportFilters(**filters), START_TIME))

    def add_sample_lines(self):
        """Append six lines.

        The export then has the key (line 1), INFRA (2 to 5), WEB (6 and 7) and the closing line.
        """
        self.append_line(INFRA, "baseline", {"summary": "First seen"})
        self.append_line(WEB, "baseline", day=1)
        self.append_line(INFRA, "plan", {"n": 1.5}, day=1, roots=["net", "app"], users=["bob"], change="pull/7")
        self.append_line(INFRA, "act", {"by": "Zoë"}, day=2, roots=["app"], users=["Alice"], change="pull/7")
        self.append_line(WEB, "act", day=2, roots=["cdn"], users=["alice"], change="pull/1")
        self.append_line(INFRA, "apply", day=3, roots=["net"], change="pull/7")
        return self


def verify_lines(texts, trusted=None, heads=(), replay=lambda kind, data: None, **options):
    return verify_ledger(
        texts, trusted=trusted, replay=replay, checkpoints=[Checkpoint.parse_text(head) for head in heads], **options
    )


def parse_lines(texts):
    return [json.loads(text) for text in texts]
