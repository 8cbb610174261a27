"""An installation that release 0.1.0 wrote loads, verifies and finishes its work. The sample's README describes it."""

import json
import lzma
import sqlite3
import tarfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

from bot.app import open_store
from bot.cli.main import app
from bot.demo.gitea import BOT, BOT_SCOPES, OPERATOR, serve_gitea
from bot.settings import read_settings
from forges.model import Thread
from tests.support.bot_harness import BotHarness, ThreadDriver
from tests.support.forge_driver import USER_LOGINS
from tests.support.gitea import GiteaDriver, optimize_git_config
from tests.support.stored_data import assert_rows_round_trip
from tests.support.tools import get_program_path

SAMPLE_DIRECTORY = Path(__file__).with_name("store") / "samples/0.1.0"
MANIFEST = json.loads((SAMPLE_DIRECTORY / "manifest.json").read_text())
EXPORT_FILE = SAMPLE_DIRECTORY / "ledger.jsonl"


def extract_archive(name, output_directory):
    with tarfile.open(SAMPLE_DIRECTORY / name) as archive:
        archive.extractall(output_directory)


def read_compressed_file(name):
    return lzma.decompress((SAMPLE_DIRECTORY / name).read_bytes())


@pytest.fixture
def forge_driver(tmp_path):
    """A driver for a Gitea server that runs on the sample's data."""
    gitea_directory = tmp_path / "gitea"
    extract_archive("gitea.tar.xz", gitea_directory)
    with (
        serve_gitea(get_program_path("gitea"), gitea_directory, MANIFEST["gitea_password"]) as server,
        closing(sqlite3.connect(gitea_directory / "data/gitea.db")) as server.database,
    ):
        optimize_git_config(gitea_directory)
        server.add_token(BOT, BOT_SCOPES)
        for login in (OPERATOR, *USER_LOGINS):
            server.add_token(login)
        yield GiteaDriver(server, MANIFEST["repository"].partition("/")[2])


@pytest.fixture
def harness_class(state_backend, tmp_path):
    def create_harness(*arguments):
        harness = BotHarness(*arguments)
        # Approvals expire, so the bot's clock continues from the time of the sample.
        sample_age = datetime.now(UTC) - datetime.fromisoformat(MANIFEST["created_at"])
        harness.clock_offset_days = -sample_age / timedelta(days=1)
        state_backend.documents |= {root: json.dumps(state).encode() for root, state in MANIFEST["states"].items()}
        credentials = [build_backend_override(root, state_backend.url) for root in MANIFEST["states"]]
        (tmp_path / "server.yml").write_text(json.dumps({"credentials": credentials}))
        harness.env["WAVEGATE_SERVER_CONFIG"] = str(tmp_path / "server.yml")
        return harness

    return create_harness


@pytest.fixture
def database_url(request):
    return request.getfixturevalue("database_factory")() if request.param == "postgresql" else None


def build_backend_override(root, backend_url):
    """Return a credentials entry that points `root` at `backend_url`, since the approved code cannot name its port."""
    options = [f"-backend-config={key}={backend_url}/{root}" for key in ("address", "lock_address", "unlock_address")]
    return {"repos": ["**"], "targets": [root], "init": {"TF_CLI_ARGS_init": " ".join(options)}}


async def install_sample(harness, source, database_url):
    """Put the sample's data where the bot of `harness` reads it. `source` is "in-place" or "backup"."""
    if source == "in-place" and not database_url:
        extract_archive("data-directory.tar.xz", harness.env["WAVEGATE_DATA_DIR"])
        return
    harness.env["WAVEGATE_KEY"] = MANIFEST["master_secret"]
    if source == "in-place":
        with psycopg.connect(database_url) as connection:
            connection.execute(read_compressed_file("postgresql.sql.xz"))
        return
    backup_file = harness.base_directory / "wavegate.backup"
    backup_file.write_bytes(read_compressed_file("wavegate.backup.xz"))
    exit_code, output = await harness.run_cli("database", "restore", str(backup_file))
    assert exit_code == 0, output


def assert_migrated_rows_round_trip(harness):
    store = open_store(read_settings(harness.env), MANIFEST["master_secret"].encode())
    try:
        store.migrate_schema()
        with store.engine.connect() as connection:
            assert_rows_round_trip(connection)
    finally:
        store.engine.dispose()


def get_sample_pull_request(harness, name):
    entry = MANIFEST["pull_requests"][name]
    pull_request = harness.get_pull_request(entry["number"], entry["branch"], entry["head"])
    pull_request.merge_commit = entry["merge_commit"]
    return pull_request


def test_exported_ledger_verifies_with_its_gate_decisions():
    arguments = ["ledger", "verify", str(EXPORT_FILE), "--public-key", MANIFEST["public_key"]]
    result = CliRunner().invoke(app, arguments)
    gate_count = sum(json.loads(line)["kind"] == "gate" for line in EXPORT_FILE.read_text().splitlines())
    assert (result.exit_code, result.output.split()[0]) == (0, "Verified:"), result.output
    assert f"{gate_count} gate decisions" in result.output


@pytest.mark.parametrize("source", ["in-place", "backup"])
@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
async def test_upgraded_installation_finishes_its_open_work(harness, source, database_url):
    state_backend, forge_driver = harness.state_backend, harness.forge_driver
    await install_sample(harness, source, database_url)
    assert_migrated_rows_round_trip(harness)
    await harness.start_bot()
    await forge_driver.set_webhook_url(f"http://127.0.0.1:{harness.port}/webhooks/gitea")

    approved = get_sample_pull_request(harness, "approved")
    assert await approved.refresh_approval_state() == "success"
    await approved.merge_pull_request()
    assert await approved.wait_for_outcome() == "success"

    waiting = get_sample_pull_request(harness, "waiting")
    assert state_backend.get_applied_value("second") == "one"
    await waiting.approve_waiting_wave()
    await waiting.wait_for_state("success")
    *_, wave_gate = (line for line in harness.read_ledger("gate") if line["change"] == f"pull/{waiting.number}")
    consumed_roots = {action["person"]["login"]: action["spent"] for action in wave_gate["data"]["facts"]["acts"]}
    assert consumed_roots == {"reviewer": ["first"], "maintainer": []}

    rejected = get_sample_pull_request(harness, "rejected")
    assert await rejected.refresh_approval_state() == "failure"
    await rejected.merge_pull_request()
    assert "rejected" in await rejected.wait_for_state("failure")
    assert state_backend.get_applied_value("rejected") == "one"
    await rejected.run_command("second", "/wavegate revoke")
    await rejected.wait_for_state("success")

    drift_issue = ThreadDriver(harness, Thread(forge_driver.repo, "issue", MANIFEST["drift_issue"]))
    state_backend.documents["drifted"] = state_backend.documents["drifted"].replace(b'"edited"', b'"one"')
    await drift_issue.run_command("maintainer", "/wavegate plan")
    await drift_issue.wait_until_closed()

    assert state_backend.applies == ["approved", "second", "rejected"]
    assert {state_backend.get_applied_value(root) for root in state_backend.applies} == {"two"}
    for thread in (approved, waiting, rejected):
        await thread.wait_for_note()  # Fails if the upgrade posted a second note.
    exported_lines = [json.loads(line) for line in EXPORT_FILE.read_text().splitlines()]
    live_lines = harness.read_ledger()
    assert [line for line in exported_lines if line["chain"] != "export" and line not in live_lines] == []
    exit_code, output = await harness.run_cli("ledger", "verify", "--public-key", MANIFEST["public_key"])
    assert exit_code == 0, output
