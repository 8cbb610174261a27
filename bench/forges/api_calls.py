"""Counts the bot's API calls for each step of a pull request, and for a sweep.

python -m bench.forges.api_calls github|gitlab|gitea [OPEN_PULLS]

GitHub and GitLab are the fakes from tests.support. Git traffic is not counted.
"""

import asyncio
import contextlib
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.support.servers import start_test_server
from tests.support.bot_harness import BotHarness
from tests.support.forge_faults import intercept_forge_calls, run_sweep, wait_until_idle
from tests.support.gitea import open_gitea_driver, start_seeded_gitea
from tests.support.github import open_github_driver
from tests.support.gitlab import open_gitlab_driver
from tests.support.gitlab.routes import RATE_LIMITS
from tests.support.state_backend import StateBackend

ONE_HOUR_IN_DAYS = 1 / 24


def print_call_counts(step, proxy):
    def format_route(call):
        path = re.sub(r"^/api(/v\d)?(/repos/[^/]+/[^/]+|/projects/[^/]+)?", "", call.path.partition("?")[0])
        return f"{call.method} {re.sub(r'[0-9a-f]{40}|[0-9]+', 'N', path) or '/'}"

    routes = ", ".join(f"{count} {name}" for name, count in Counter(map(format_route, proxy.calls)).most_common())
    not_modified_count = sum(call.status == 304 for call in proxy.calls)
    connection_count = len({call.client_port for call in proxy.calls})
    print(
        f"{step}: {len(proxy.calls)} calls, {not_modified_count} of them 304, "
        f"on {connection_count} connections\n    {routes}",
        file=sys.__stdout__,
    )
    proxy.calls.clear()


async def wait_until_calls_stop(harness):
    # Gitea's webhooks come from a queue that cannot be inspected.
    await asyncio.sleep(1.5 if harness.forge_driver.name == "gitea" else 0)
    await wait_until_idle(harness)


async def measure_calls(harness, proxy, open_pull_count):
    async def count_sweep_calls(step):
        await wait_until_calls_stop(harness)
        harness.clock_offset_days += ONE_HOUR_IN_DAYS
        for _ in range(3):
            proxy.calls.clear()
            await run_sweep(harness)
        print_call_counts(step, proxy)

    async def count_step_calls(step):
        await wait_until_calls_stop(harness)
        print_call_counts(step, proxy)

    await harness.start_with_app()
    await count_sweep_calls("Sweep, one idle repository")
    pull = await harness.open_app_change()
    await count_step_calls("Open")
    await pull.push_files({"app/main.tf": harness.render_root("app", '"three"')})
    await pull.wait_for_plan()
    await count_step_calls("Push")
    await pull.submit_review("reviewer")
    await harness.wait_for_status(pull.head, "approval", "success")
    await count_step_calls("Review")
    await pull.merge_pull_request()
    await pull.wait_for_outcome()
    await count_step_calls("Merge and apply")
    for number in range(open_pull_count):
        await harness.open_app_change(f"value {number}")
    await count_sweep_calls(f"Sweep, {open_pull_count} open pull requests")


async def run_benchmark(forge, open_pull_count):
    RATE_LIMITS.clear()  # Opening every pull request at once would exceed gitlab.com's rate limit for notes.
    async with contextlib.AsyncExitStack() as stack:
        base_directory, state_backend = Path(stack.enter_context(tempfile.TemporaryDirectory())), StateBackend()
        stack.callback(state_backend.stop_server)
        stack.enter_context(contextlib.redirect_stdout(stack.enter_context((base_directory / "log").open("w"))))
        if forge == "gitea":
            driver_context = open_gitea_driver(stack.enter_context(start_seeded_gitea(base_directory / "gitea")))
        else:
            driver_context = {"github": open_github_driver, "gitlab": open_gitlab_driver}[forge](base_directory)
        driver = await stack.enter_async_context(driver_context)
        harness = BotHarness(driver, state_backend, base_directory, start_test_server)
        proxy = await stack.enter_async_context(intercept_forge_calls(harness))
        stack.push_async_callback(harness.stop_bot)
        await measure_calls(harness, proxy, open_pull_count)


if __name__ == "__main__":
    asyncio.run(run_benchmark(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 100))
