"""Read-only transactions and the migration of thread state, on SQLite and PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command

from bot.core.status.tracked_thread import PlanOptions, PublishRetry, SyncCursor
from bot.store import jobs, repos, tracked_threads
from bot.store.database import Store, acquire_write_lock, create_migration_config, get_utc_now, open_engine
from ledger.store import Ledger

REPOSITORY_KEY = "gitea:acme/infra"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "database"
    return request.getfixturevalue("database_factory")().replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def store(database_location):
    engine = open_engine(database_location)
    yield Store(engine, Ledger(b"secret"))
    engine.dispose()


def test_query_does_not_wait_for_the_write_lock(store, database_location):
    store.migrate_schema()
    other_engine = open_engine(database_location)
    with ThreadPoolExecutor(1) as executor, closing(other_engine.connect()) as writer:
        acquire_write_lock(writer, REPOSITORY_KEY)
        assert executor.submit(store.run_query_sync, REPOSITORY_KEY, repos.find_repository).result(timeout=20) is None
    other_engine.dispose()


def test_query_rejects_writes_and_leaves_the_connection_writable(store):
    store.migrate_schema()
    with pytest.raises(sa.exc.DBAPIError, match=r"read-?only"):
        store.run_query_sync(REPOSITORY_KEY, repos.save_repository, "main")
    with pytest.raises(RuntimeError, match="sweep 0 gitea:acme/infra"):
        store.run_query_sync(REPOSITORY_KEY, jobs.enqueue_job, "sweep")
    store.run_transaction_sync(REPOSITORY_KEY, repos.save_repository, "trunk")
    assert store.run_query_sync(REPOSITORY_KEY, repos.find_repository).default_branch == "trunk"


def test_migration_groups_thread_state_and_preserves_references(store):
    now = get_utc_now()
    old_state = {
        "pull": None,
        "patches": {"head": "patch"},
        "read_prose": ["app/README.md"],
        "trusted_head": "fork",
        "fates": {"app": "forget"},
        "reviews_read_under": 5,
        "verdicts": ["1/approved"],
        "swept_at": now.isoformat(),
        "queue_head": "queued",
        "replan": True,
        "finished": True,
        "refusals": 2,
        "retry_due": now.isoformat(),
    }
    old_rows = [("pull", 7, old_state), ("issue", -2, {"drift": True}), ("issue", -3, {"drift": False})]
    insert = sa.text("INSERT INTO wavegate_topics (repo, kind, number, open, memory) VALUES (:r, :k, :n, FALSE, :m)")
    with store.engine.begin() as conn:
        command.upgrade(create_migration_config(conn), "0001")
        for kind, number, state in old_rows:
            conn.execute(insert, {"r": REPOSITORY_KEY, "k": kind, "n": number, "m": json.dumps(state)})
    store.migrate_schema()

    assert store.run_transaction_sync(REPOSITORY_KEY, tracked_threads.reserve_issue) == 4
    threads = [store.run_query_sync(REPOSITORY_KEY, tracked_threads.load_thread, index) for index in (1, 2, 3, 4)]
    assert [thread.reference for thread in threads] == ["pull/7", "drift/2", "push/3", "push/4"]
    assert [thread.exists_on_forge for thread in threads] == [True, False, False, False]
    state = threads[0].state
    assert (state.merge_queue_head, state.is_finished) == ("queued", True)
    assert (state.history.patches, state.history.code_files) == ({"head": "patch"}, ("app/README.md",))
    assert state.plan_options == PlanOptions(True, "fork", frozendict(app="forget"))
    assert state.sync_cursor == SyncCursor(5, ("1/approved",), now)
    assert state.publish_retry == PublishRetry(2, now)
    with pytest.raises(sa.exc.IntegrityError), store.engine.begin() as conn:
        conn.execute(insert, {"r": REPOSITORY_KEY, "k": "pull", "n": 7, "m": "{}"})
