"""A real PostgreSQL server for one test session, listening on a Unix socket in its own directory."""

import asyncio
import os
import pwd
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import sqlalchemy as sa

from bot.runner.process.toolchain import fetch_package

VERSION = "18.6"
FAST_SERVER_OPTIONS = (
    "-F -c jit=off -c autovacuum=off -c wal_level=minimal -c max_wal_senders=0 -c full_page_writes=off"
)


@contextmanager
def run_postgres_server():
    """Run a server until the block exits, and yield the URL of its `postgres` database."""
    cache_directory, process_user = None, {}
    with tempfile.TemporaryDirectory(prefix="pg") as base_directory:
        if os.geteuid() == 0:
            # PostgreSQL does not run as root, and another account cannot read the cache in root's home directory.
            cache_directory = Path(tempfile.gettempdir(), "wavegate-test-cache")
            cache_directory.mkdir(mode=0o755, exist_ok=True)
            assert cache_directory.lstat().st_uid == 0, f"{cache_directory} belongs to someone else"
            nobody = pwd.getpwnam("nobody")
            process_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(base_directory, nobody.pw_uid, nobody.pw_gid)
        install_prefix = asyncio.run(fetch_package("postgresql", VERSION, cache_directory))

        def run_program(program, *arguments):
            argv = [install_prefix / "bin" / program, "-D", Path(base_directory, "data"), *arguments]
            subprocess.run(argv, cwd=base_directory, check=True, stdout=subprocess.DEVNULL, **process_user)

        run_program("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        run_program(
            "pg_ctl",
            "start",
            "--wait",
            "--log",
            Path(base_directory, "log"),
            "-o",
            f"-k {base_directory} -c listen_addresses= {FAST_SERVER_OPTIONS}",
        )
        try:
            yield sa.URL.create(
                "postgresql+psycopg", username="test", database="postgres", query={"host": base_directory}
            )
        finally:
            run_program("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture(scope="session")
def postgres_url():
    with run_postgres_server() as url:
        yield url


@pytest.fixture
def database_factory(postgres_url):
    """A function that creates an empty database, and returns its URL in the form that an operator sets."""
    engine = sa.create_engine(postgres_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

    def create_database():
        name = f"db_{uuid.uuid4().hex}"
        with engine.connect() as conn:
            conn.exec_driver_sql(f"CREATE DATABASE {name}")
        return postgres_url.set(drivername="postgresql", database=name).render_as_string()

    return create_database
