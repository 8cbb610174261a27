import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bot.core.config.loader import load_config
from bot.core.roots.model import Root
from tests.bot.runner.conftest import apply_successfully, plan_successfully
from tests.support.runner import create_checkout, generate_journal_path, plan_root, start_runner

EXAMPLE = Path(__file__).parents[4] / "examples/sql-migrations"
FILES = {str(path.relative_to(EXAMPLE)): path.read_bytes() for path in EXAMPLE.rglob("*") if path.is_file()}
(ROOT_CONFIG,) = load_config(FILES["wavegate.yml"]).roots
DB = Root("db", ROOT_CONFIG.dir, "command", plan=ROOT_CONFIG.plan, apply=ROOT_CONFIG.apply)


@pytest.fixture
def database(tmp_path):
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop/shop.db"


@pytest.fixture
async def runner(tmp_path, database):
    environ = {"WAVEGATE_RUN_ENV_DATABASE_FILE": str(database)}
    return await start_runner(tmp_path, environ, sandbox_write=(database.parent,))


def list_migrations(plan):
    return [(change.address, change.action) for change in plan.changes.changes if change.type == "migration"]


async def test_migrations_apply_once_and_edits_are_rejected(runner, tmp_path, database):
    checkout = create_checkout(tmp_path, FILES)
    plan, stale_plan = await plan_successfully(runner, checkout, DB), await plan_successfully(runner, checkout, DB)
    assert list_migrations(plan) == [("001_users.sql", "create"), ("002_unique_email.sql", "create")]
    assert not database.exists()
    await apply_successfully(runner, plan)
    with closing(sqlite3.connect(database)) as connection:
        assert [row[1] for row in connection.execute("PRAGMA index_list(users)")] == ["users_email"]
    assert (await runner.apply_batch([stale_plan], generate_journal_path(tmp_path))).transient

    reencoded_files = {
        "db/migrations/001_users.sql": b"\xef\xbb\xbf" + FILES["db/migrations/001_users.sql"].replace(b"\n", b"\r\n")
    }
    assert (await plan_successfully(runner, create_checkout(tmp_path, FILES | reencoded_files), DB)).changes.is_empty
    edited_checkout = create_checkout(tmp_path, FILES | {"db/migrations/001_users.sql": "SELECT 1;"})
    assert "001_users.sql was edited" in (await plan_root(runner, edited_checkout, DB)).message


@pytest.mark.parametrize(
    ("sql", "destructive"),
    [
        ("DROP TABLE users;", True),
        ("DELETE FROM users", True),
        ("DROP INDEX users_email; ALTER TABLE users DROP COLUMN email;", True),
        ("ALTER TABLE users ADD note TEXT DEFAULT 'drop; table'; -- delete", False),
    ],
)
async def test_data_loss_is_destructive(runner, tmp_path, sql, destructive):
    plan = await plan_successfully(runner, create_checkout(tmp_path, FILES | {"db/migrations/003.sql": sql}), DB)
    assert plan.changes.is_destructive == destructive


async def test_invalid_migration_fails_the_plan(runner, tmp_path):
    checkout = create_checkout(tmp_path, FILES | {"db/migrations/003.sql": "ALTER TABLE nobody ADD x;"})
    assert (await plan_root(runner, checkout, DB)).message.startswith("003.sql: no such table: nobody")
