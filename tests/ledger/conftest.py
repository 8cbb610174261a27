import os
import shutil
import uuid

import pytest
import sqlalchemy as sa

from tests.support.builders.ledger_builder import LedgerBuilder, create_tables
from tests.support.tools import get_package_prefix


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_ledger(request, tmp_path):
    """A `LedgerBuilder` for an empty ledger, on SQLite and on PostgreSQL."""
    if request.param == "sqlite":
        engine = sa.create_engine(f"sqlite:///{tmp_path}/ledger.db", connect_args={"timeout": 60})
    else:
        schema = f"s{uuid.uuid4().hex}"
        engine = sa.create_engine(
            request.getfixturevalue("postgres_url"), connect_args={"options": f"-csearch_path={schema}"}
        )
        with engine.begin() as connection:
            connection.execute(sa.schema.CreateSchema(schema))
    yield LedgerBuilder(create_tables(engine))
    engine.dispose()


@pytest.fixture
def sample_ledger():
    return LedgerBuilder().add_sample_lines()


@pytest.fixture(scope="module")
def openssh():
    """Put OpenSSH on PATH, and unset SSH_AUTH_SOCK so that only an agent started by a test is used."""
    with pytest.MonkeyPatch.context() as patch:
        if not all(map(shutil.which, ("ssh-keygen", "ssh-agent", "ssh-add"))):
            patch.setenv("PATH", str(get_package_prefix("openssh") / "bin"), prepend=os.pathsep)
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        yield
