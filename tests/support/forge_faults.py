"""Helpers that intercept the traffic between a `BotHarness`'s bot and its forge."""

from contextlib import asynccontextmanager

from dbos import DBOS

from bot.flows.sweep import discover_repositories
from bot.web.webhooks import REPOSITORIES
from tests.support.bot_harness import wait_until
from tests.support.fault_server import start_fault_proxy


@asynccontextmanager
async def intercept_forge_calls(harness):
    """Yield the `FaultServer` that receives the bot's forge requests. Enter it before the bot starts."""
    if harness.forge_driver.name != "gitea":
        yield harness.forge_driver.fake_forge
        return
    async with start_fault_proxy(harness.forge_driver.server.url) as proxy:
        harness.env["WAVEGATE_GITEA_URL"] = proxy.url
        yield proxy


async def disable_webhooks(harness):
    await (
        harness.forge_driver.remove_webhook()
        if harness.forge_driver.name == "gitea"
        else harness.forge_driver.set_webhook_url(None)
    )


async def wait_until_idle(harness):
    """Wait until no job is running or enqueued."""

    async def is_idle():
        assert not harness.logged_exceptions, harness.logged_exceptions
        return not await DBOS.list_workflows_async(status=["PENDING", "ENQUEUED"], limit=1, load_input=False)

    if harness.forge_driver.name != "gitea":
        await harness.forge_driver.fake_forge.webhooks.drain_queue()
    await wait_until("the bot to be idle", is_idle)


async def run_sweep(harness):
    await discover_repositories(harness.server.app[REPOSITORIES])
    await wait_until_idle(harness)
