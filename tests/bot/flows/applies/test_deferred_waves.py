"""A wave that depends on another job ends its own job without an error, and that other job enqueues it again."""

import asyncio
from types import SimpleNamespace

import pytest

from bot.flows.applies import job
from bot.flows.pull_requests import commands
from tests.support.forge_faults import wait_until_idle
from tests.support.forge_fixtures import run_on_forges

pytestmark = run_on_forges("github")


@pytest.fixture
def deferral_event(monkeypatch):
    """An event that is set when the rollout job logs a deferred wave."""
    event = asyncio.Event()
    monkeypatch.setattr(job, "log", SimpleNamespace(info=lambda *_, **__: event.set()))
    return event


async def test_wave_resumes_after_a_pending_command_is_handled(harness, deferral_event, monkeypatch):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    execute_comment = commands._execute_comment

    async def execute_comment_after_deferral(*args):
        await deferral_event.wait()
        assert harness.state_backend.applies == []
        return await execute_comment(*args)

    monkeypatch.setattr(commands, "_execute_comment", execute_comment_after_deferral)
    with harness.forge_driver.fake_forge.webhooks.drop_deliveries():
        await pull_request.post_comment("maintainer", "/wavegate help")
    assert (await pull_request.approve_and_merge(), harness.state_backend.applies) == ("success", ["app"])
    assert deferral_event.is_set()


async def test_before_merge_wave_resumes_after_the_branch_tip_is_recorded(harness, deferral_event):
    await harness.start_with_app({"wavegate.yml": "apply: before-merge"})
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    await wait_until_idle(harness)
    with harness.forge_driver.fake_forge.webhooks.drop_deliveries():
        await harness.push_to_main({"notes.txt": "No root reads this."}, "admin")
    await pull_request.run_command("author", "/wavegate apply")
    await harness.wait_for_status(pull_request.head, "apply", "success")
    assert (deferral_event.is_set(), harness.state_backend.applies) == (True, ["app"])
