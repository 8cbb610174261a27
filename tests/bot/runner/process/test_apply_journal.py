"""Applies survive the bot's exit, and plans are killed with it."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from bot.core.roots.model import Root
from bot.runner.model import Applied, Failed, Interrupted
from tests.bot.runner.conftest import describe_failure, find_plaintext_files, plan_successfully, wait_until
from tests.support.runner import create_checkout, generate_journal_path, start_runner

SECRET = "apply-only-s3cret"
WAIT_SCRIPT = "echo token $TOKEN; echo $$ > pid.part; mv pid.part pid; until [ -e go ]; do sleep 0.02; done"
EMPTY_PLAN = ("sh", "-c", """echo '{"changes": []}' > "$0" """, "{plan}")
BOT_SCRIPT = """
import asyncio, sys
from pathlib import Path
from bot.core.roots.model import Root
from bot.runner.model import Checkout
from tests.support.runner import plan_root, start_runner

async def run_bot(tmp_path, base_directory, journal_directory, secret, *command):
    runner = await start_runner(Path(tmp_path), {"WAVEGATE_APPLY_ENV_TOKEN": secret})
    root = Root("app", "app", "command", plan=command) if command else Root("app", "app")
    plan = await plan_root(runner, Checkout("acme/infra", Path(base_directory), "1"), root)
    await runner.apply_batch([plan], Path(journal_directory))

asyncio.run(run_bot(*sys.argv[1:]))
"""


async def start_and_kill_bot(tmp_path, checkout, journal, *command):
    argv = [sys.executable, "-c", BOT_SCRIPT, tmp_path, checkout.base_directory, journal, SECRET, *command]
    bot = await asyncio.create_subprocess_exec(*argv, cwd=Path(__file__).parents[4])
    try:
        return await wait_for_pid(checkout)
    finally:
        bot.kill()
        await bot.wait()


async def wait_for_pid(checkout):
    await wait_until((checkout.tree_directory / "app/pid").exists)
    return int((checkout.tree_directory / "app/pid").read_text())


def build_blocking_root(state_backend):
    return {
        "app/main.tf": state_backend.render_root(
            "app", '"one"', resource_body=f'provisioner "local-exec" {{ command = "{WAIT_SCRIPT}" }}'
        )
    }


async def start_apply(runner, tmp_path, *apply):
    checkout, journal = create_checkout(tmp_path, {"app/file": ""}), generate_journal_path(tmp_path)
    plan = await plan_successfully(runner, checkout, Root("app", "app", "command", plan=EMPTY_PLAN, apply=apply))
    return checkout, journal, asyncio.create_task(runner.apply_batch([plan], journal))


async def test_apply_survives_the_bot_and_leaves_no_secret(runner, tmp_path, state_backend):
    checkout, journal = create_checkout(tmp_path, build_blocking_root(state_backend)), generate_journal_path(tmp_path)
    await start_and_kill_bot(tmp_path, checkout, journal)
    reattach_task = asyncio.create_task(runner.reattach_apply(journal))
    await asyncio.sleep(0.1)
    assert not reattach_task.done()
    (checkout.tree_directory / "app/go").touch()
    outcome = await reattach_task
    assert isinstance(outcome, Applied)
    assert "token (sensitive)" in outcome.output
    assert (state_backend.get_applied_value("app"), state_backend.locks, state_backend.applies) == ("one", {}, ["app"])
    assert not any(b"Apply complete" in path.read_bytes() for path in journal.iterdir())
    assert find_plaintext_files(tmp_path / "data") == []
    assert await runner.reattach_apply(journal) == outcome


async def test_plan_process_tree_is_killed_with_the_bot(tmp_path):
    checkout = create_checkout(tmp_path, {"app/file": ""})
    command = ("sh", "-c", 'echo a-value > "$1"; setsid sh -c "$0" & wait', WAIT_SCRIPT, "{plan}")
    orphan_pid = await start_and_kill_bot(tmp_path, checkout, generate_journal_path(tmp_path), *command)
    await wait_until(lambda: not Path(f"/proc/{orphan_pid}").exists())
    await wait_until(lambda: not any(checkout.base_directory.glob("runs/*/plaintext-*")))
    assert find_plaintext_files(tmp_path / "data", b"a-value") == []


async def test_cancelling_apply_batch_leaves_the_apply_running(runner, tmp_path):
    checkout, journal, apply_task = await start_apply(runner, tmp_path, "sh", "-c", f"{WAIT_SCRIPT}; echo done")
    await wait_for_pid(checkout)
    apply_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await apply_task
    (checkout.tree_directory / "app/go").touch()
    assert await runner.reattach_apply(journal) == Applied("token\ndone")


async def test_apply_is_interrupted_if_its_supervisor_dies(runner, tmp_path):
    checkout, journal, apply_task = await start_apply(runner, tmp_path, "sh", "-c", WAIT_SCRIPT)
    command_pid = await wait_for_pid(checkout)
    await wait_until((journal / "output").exists)
    os.kill(int(Path(f"/proc/{command_pid}/stat").read_text().split()[3]), signal.SIGKILL)
    os.kill(command_pid, signal.SIGKILL)
    outcome = await apply_task
    assert isinstance(outcome, Interrupted)
    assert describe_failure(outcome).endswith("It last printed:\ntoken")
    assert await runner.reattach_apply(journal) == outcome


async def test_killed_tool_is_interrupted_with_unlock_advice(runner, tmp_path, state_backend):
    files = {"app/main.tf": build_blocking_root(state_backend)["app/main.tf"].replace("echo $$", "echo $PPID")}
    checkout = create_checkout(tmp_path, files)
    apply_task = asyncio.create_task(
        runner.apply_batch(
            [await plan_successfully(runner, checkout, Root("app", "app"))], generate_journal_path(tmp_path)
        )
    )
    os.kill(await wait_for_pid(checkout), signal.SIGKILL)
    outcome = await apply_task
    assert isinstance(outcome, Interrupted)
    assert "`tofu force-unlock ID`" in describe_failure(outcome)
    assert "app" in state_backend.locks


async def test_missing_journal_is_interrupted_and_empty_journal_is_transient(runner, tmp_path):
    journal = generate_journal_path(tmp_path)
    assert isinstance(await runner.reattach_apply(journal), Interrupted)
    journal.mkdir(parents=True)
    outcome = await runner.reattach_apply(journal)
    assert isinstance(outcome, Failed)
    assert (describe_failure(outcome), outcome.transient) == ("The apply never started, so nothing was changed.", True)


async def test_one_journal_runs_at_most_one_apply(runner, tmp_path):
    checkout, journal = create_checkout(tmp_path, {"app/file": ""}), generate_journal_path(tmp_path)
    root = Root("app", "app", "command", plan=EMPTY_PLAN, apply=("sh", "-c", "echo x >> runs"))
    plan = await plan_successfully(runner, checkout, root)
    outcomes = await asyncio.gather(runner.apply_batch([plan], journal), runner.apply_batch([plan], journal))
    assert [*outcomes, await runner.apply_batch([plan], journal)] == [Applied()] * 3
    assert (checkout.tree_directory / "app/runs").read_text() == "x\n"


async def test_apply_cannot_write_its_journal(runner, tmp_path):
    script = 'for journal in "$0"/*; do echo {} > "$journal/ended.json"; done; ls "$0"; exit 4'
    _, journal, apply_task = await start_apply(runner, tmp_path, "sh", "-c", script, str(tmp_path / "data/journals"))
    assert "Permission denied" in describe_failure(await apply_task)
    assert json.loads((journal / "ended.json").read_text())["code"] == 4


async def test_repeated_interrupts_send_one_sigint(runner, tmp_path):
    script = f"trap 'echo caught >> signals' INT; {WAIT_SCRIPT}; exit 75"
    checkout, journal, apply_task = await start_apply(runner, tmp_path, "sh", "-c", script)
    await wait_for_pid(checkout)
    for _ in range(3):
        runner.interrupt_apply(journal)
        await wait_until((checkout.tree_directory / "app/signals").exists)
        await asyncio.sleep(0.1)
    (checkout.tree_directory / "app/go").touch()
    outcome = await apply_task
    assert (checkout.tree_directory / "app/signals").read_text() == "caught\n"
    assert (describe_failure(outcome).splitlines()[0], outcome.transient) == ("The apply was cancelled.", False)


async def test_apply_interrupted_before_start_never_runs(runner, tmp_path):
    checkout, journal, apply_task = await start_apply(runner, tmp_path, "touch", "ran")
    runner.interrupt_apply(journal)
    outcome = await apply_task
    assert isinstance(outcome, Failed)
    assert (describe_failure(outcome), outcome.transient) == ("The apply was cancelled before it started.", False)
    assert not (checkout.tree_directory / "app/ran").exists()


async def test_apply_is_interrupted_at_its_timeout(tmp_path):
    runner = await start_runner(tmp_path, apply_timeout=0.2)
    _, _, apply_task = await start_apply(runner, tmp_path, "sleep", "600")
    assert describe_failure(await apply_task).startswith("The apply was interrupted at its time limit.")


async def test_apply_is_interrupted_but_not_killed_at_its_memory_limit(tmp_path):
    runner = await start_runner(tmp_path, memory_limit=30 << 20)
    script = "import time\ntry:\n held = b'x' * (60 << 20)\n while True: time.sleep(0.05)\nfinally: print('saved')"
    _, _, apply_task = await start_apply(runner, tmp_path, sys.executable, "-c", script)
    message = describe_failure(await apply_task)
    assert message.startswith("The apply was interrupted at its memory limit.")
    assert "saved\n" in message


async def test_errored_state_is_saved_in_the_journal(runner, tmp_path, state_backend):
    checkout, journal = (
        create_checkout(tmp_path, {"app/main.tf": state_backend.render_root("app", '"one"')}),
        generate_journal_path(tmp_path),
    )
    plan = await plan_successfully(runner, checkout, Root("app", "app"))
    original_handler = state_backend.handle_request
    state_backend.handle_request = lambda method, *arguments: (
        (403, b"") if method == "POST" else original_handler(method, *arguments)
    )
    failure = await runner.apply_batch([plan], journal)
    saved_path = journal / "errored.tfstate"
    assert f"kept on the bot's server at {saved_path}" in describe_failure(failure)
    assert json.loads(saved_path.read_text())["resources"][0]["name"] == "this"
    assert (saved_path.stat().st_mode & 0o777, failure.transient) == (0o600, False)
