"""Data directory loss, backups, pruning and rate limits, tested through the running bot."""

import asyncio
import os
import shutil

import sqlalchemy as sa
from dbos import DBOS
from typer.testing import CliRunner

from bot.cli.main import app
from bot.core.roots import affected_roots
from bot.flows import cleanup
from bot.flows.pull_requests import commands
from bot.store import tables
from bot.web.webhooks import STORE
from tests.support.bot_harness import wait_until
from tests.support.forge_fixtures import run_on_forges

DATABASE_NOT_EMPTY_ERROR = "The database is in use, and a restore replaces nothing: give it an empty one.\n"


async def invoke_cli(harness, *args):
    result = await asyncio.to_thread(
        CliRunner().invoke, app, list(map(str, args)), env=harness.env, catch_exceptions=False
    )
    return result.exit_code, result.output


async def restart_with_empty_data_directory(harness):
    await harness.stop_bot()
    shutil.rmtree(harness.base_directory / "data")
    await harness.start_bot()


@run_on_forges("gitlab")
async def test_postgresql_allows_each_step_on_a_different_replica(harness, database_factory):
    harness.use_postgres(database_factory())
    await harness.start_with_app({"dns/main.tf": harness.render_root("dns", '"one"')})
    pull_request = await harness.open_pull_request(
        {"wavegate.yml": "approval_lifetime: 3d", "app/main.tf": harness.render_root("app", '"two"')}
    )
    await harness.push_to_main({"README.md": "Moves the target, so that only one replica has the merged tree"}, "admin")
    await pull_request.run_command("author", "/wavegate plan")
    await pull_request.wait_for_plan()
    await restart_with_empty_data_directory(harness)
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "success"
    await restart_with_empty_data_directory(harness)
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("success", "two")


@run_on_forges("github")
async def test_restore_to_postgresql_applies_no_older_commit(harness, database_factory):
    harness.env |= {"WAVEGATE_KEY": "k" * 32, "WAVEGATE_DATABASE_URL": ""}
    backup_file = harness.base_directory / "saved"
    await harness.start_with_app({"wavegate.yml": "waves: [{name: all, targets: [app], gate: never}]"})
    approved_pull_request = await harness.open_pull_request({"dns/main.tf": harness.render_root("dns", '"one"')})
    await approved_pull_request.wait_for_plan()
    await approved_pull_request.submit_review("reviewer")
    assert await approved_pull_request.refresh_approval_state() == "success"
    assert (await invoke_cli(harness, "database", "backup", backup_file))[0] == 0
    assert backup_file.stat().st_mode & 0o777 == 0o600
    for value in ("two", "three"):
        pull_request = await harness.open_app_change(value)
        await pull_request.merge_pull_request()
        await pull_request.wait_for_state("success")
    await harness.stop_bot()
    assert await invoke_cli(harness, "database", "restore", backup_file) == (1, DATABASE_NOT_EMPTY_ERROR)

    harness.use_postgres(database_factory())
    harness.env["WAVEGATE_KEY"], key = "x" * 32, harness.env["WAVEGATE_KEY"]
    assert (await invoke_cli(harness, "database", "restore", backup_file))[0] == 1
    harness.env["WAVEGATE_KEY"] = key
    assert (await invoke_cli(harness, "database", "restore", backup_file))[0] == 0
    await harness.start_bot()
    await approved_pull_request.merge_pull_request()
    assert await approved_pull_request.wait_for_outcome() == "success"

    async def has_replanned_app():
        return "unchanged" in [line["data"]["outcome"] for line in harness.read_ledger("apply")]

    await wait_until("the newest merge of app to be planned", has_replanned_app)
    assert harness.state_backend.applies == ["app", "app", "dns"]
    assert harness.state_backend.get_applied_value("app") == "three"
    assert len(harness.read_ledger("restore")) == 1
    assert (await invoke_cli(harness, "database", "backup", harness.base_directory / "again"))[0] == 0
    assert (await invoke_cli(harness, "ledger", "verify"))[0] == 0


@run_on_forges("github")
async def test_pruning_preserves_the_ledger_and_errored_state_files(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    assert await pull_request.approve_and_merge() == "success"
    await pull_request.run_command("admin", "/wavegate status")
    store, data_directory, ledger_lines = (
        harness.server.app[STORE],
        harness.base_directory / "data",
        harness.read_ledger(),
    )
    (data_directory / "applies/rescue").mkdir()
    (data_directory / "applies/rescue/errored.tfstate").write_text("{}")
    (data_directory / "work/abandoned").mkdir()
    for path in data_directory.glob("[aw]*/*"):
        os.utime(path, (0, 0))
    (data_directory / "work/fresh").mkdir()
    harness.clock_offset_days = 40
    await asyncio.to_thread(cleanup.prune_expired_data, store, data_directory)
    workflow_count = len(await DBOS.list_workflows_async())
    await store.queue.prune_workflows()
    assert len(await DBOS.list_workflows_async()) < workflow_count / 2
    assert sorted(path.name for path in data_directory.glob("[aw]*/*")) == ["fresh", "rescue"]
    with store.engine.connect() as conn:
        assert conn.execute(sa.select(tables.deliveries)).all() == []
        assert list(conn.scalars(sa.select(tables.plans.c.outputs))) == [None]
    assert harness.read_ledger() == ledger_lines


@run_on_forges("github")
async def test_root_and_comment_limits_are_enforced_except_for_rejections(harness, monkeypatch):
    monkeypatch.setattr(affected_roots, "MAX_ROOTS", 1)
    monkeypatch.setattr(commands, "MAX_COMMENTS_PER_MINUTE", 2)
    await harness.start_with_app()
    pull_request = await harness.open_pull_request(
        {f"{name}/main.tf": harness.render_root(name, '"one"') for name in ("a", "b")}
    )
    assert await pull_request.wait_for_plan() == "failure"
    assert "touches 2 roots, and the limit is 1" in await pull_request.wait_for_note()
    responses = [await pull_request.run_command("second", "/wavegate help") for _ in range(3)]
    assert ["Wait a minute" in response for response in responses] == [False, False, True]
    await pull_request.run_command("second", "/wavegate reject Too wide")
    assert [line["data"]["act"]["kind"] for line in harness.read_ledger("act")] == ["reject"]
    assert "Wait a minute" not in await pull_request.run_command("reviewer", "/wavegate help")
