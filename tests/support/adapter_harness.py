"""A harness with a forge adapter, a seeded repository and a webhook receiver."""

import asyncio
import subprocess
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from forges.errors import ForgeRefusedError, ForgeUnavailableError
from forges.model import Thread
from tests.support.git_clone import GitClone

DISTANT_PAST = datetime(2001, 1, 1, tzinfo=UTC)


async def wait_until(condition, timeout_seconds=40):
    """Poll the coroutine function `condition` and return its first truthy result.

    Forges record some data asynchronously.
    """
    async with asyncio.timeout(timeout_seconds):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result


class AdapterHarness:
    def __init__(self, forge_driver, forge, clone):
        self.forge_driver, self.forge, self.clone, self.repo = forge_driver, forge, clone, forge_driver.repo
        self.base_sha = None
        self.received_webhooks = []
        """(headers, body) of each webhook, in order of arrival."""

    def get_thread(self, number):
        return Thread(self.repo, "pull", number)

    async def propose_change(self, branch="change", actor="author", fork=False):
        """Create a pull request with one commit on `branch`. Return its number and head SHA."""
        await self.clone.run_git("checkout", "-q", "-B", branch, self.base_sha)
        head = await self.clone.commit_files({f"{branch}.txt": "one\n"}, actor)
        await self.clone.push_branch(branch, actor, fork)
        return await self.forge_driver.create_pull_request(actor, branch, fork=fork), head

    async def add_empty_commits(self, count):
        """Add `count` empty commits to the current branch with one git process. Return their SHAs, oldest first."""
        ref, start_sha = await self.clone.run_git("symbolic-ref", "HEAD"), await self.clone.run_git("rev-parse", "HEAD")
        commit_time = int(await self.clone.run_git("log", "-1", "--format=%ct"))
        script = f"reset {ref}\nfrom {start_sha}\n" + "".join(
            f"commit {ref}\ncommitter author <author@example.com> {commit_time} +0000\ndata <<END\nStep {index}\nEND\n"
            for index in range(count)
        )
        await asyncio.to_thread(
            subprocess.run, ["git", "fast-import", "--quiet"], input=script.encode(), cwd=self.clone.path, check=True
        )
        return (await self.clone.run_git("rev-list", "--reverse", f"{start_sha}..HEAD")).split()

    async def try_merge(self, number, head):
        """Return `merged`, `refused`, or None while the forge is still checking pull request `number`."""
        try:
            await self.forge.merge_pull_request(self.repo, number, head)
        except ForgeRefusedError:
            return "refused"
        except ForgeUnavailableError:
            return None
        return "merged"

    async def list_pushes(self, number):
        pull_request = await self.forge.get_pull_request(self.repo, number)
        return await self.forge.list_pull_request_pushes(self.repo, pull_request)

    def list_deliveries(self):
        return [delivery for webhook in self.received_webhooks if (delivery := self.forge.read_webhook(*webhook))]

    def list_events(self, event_type):
        return [delivery.event for delivery in self.list_deliveries() if isinstance(delivery.event, event_type)]

    async def wait_for_event(self, event_type, predicate=lambda event: True):
        async def find_event():
            return next(filter(predicate, self.list_events(event_type)), None)

        return await wait_until(find_event)

    @asynccontextmanager
    async def receive_webhooks(self):
        async def handle_webhook(request):
            self.received_webhooks.append((request.headers, await request.read()))
            return web.Response()

        app = web.Application()
        app.router.add_post("/hook", handle_webhook)
        async with TestServer(app) as server:
            await self.forge_driver.set_webhook_url(str(server.make_url("/hook")))
            yield


@asynccontextmanager
async def open_adapter_harness(forge_driver, tmp_path):
    async with aiohttp.ClientSession() as session:
        adapter_harness = AdapterHarness(
            forge_driver, forge_driver.create_adapter(session), GitClone(forge_driver, tmp_path / "clone")
        )
        adapter_harness.base_sha = await adapter_harness.clone.push_initial_commit({"README.md": "Infrastructure\n"})
        yield adapter_harness
