"""`python -m bench.simulation [--seed N] [--changes N]` prints what happened, or the first violated property."""

import argparse
import asyncio
import contextlib
import tempfile
from pathlib import Path

from bench.simulation.scenario import Scenario
from bench.support.servers import start_test_server
from tests.support.bot_harness import BotHarness
from tests.support.github import open_github_driver
from tests.support.state_backend import StateBackend


async def run_on_fake_github(seed, change_count):
    async with contextlib.AsyncExitStack() as stack:
        base_directory, state_backend = Path(stack.enter_context(tempfile.TemporaryDirectory())), StateBackend()
        stack.callback(state_backend.stop_server)
        stack.enter_context(contextlib.redirect_stdout(stack.enter_context((base_directory / "log").open("w"))))
        driver = await stack.enter_async_context(open_github_driver(base_directory))
        harness = BotHarness(driver, state_backend, base_directory, start_test_server)
        stack.push_async_callback(harness.stop_bot)
        counts = await Scenario(harness, seed).run_simulation(change_count)
        return counts | {"gate decisions replayed": harness.replay_gate_decisions()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--changes", type=int, default=200, help="The number of changes to merge")
arguments = parser.parse_args()
for name, count in sorted(asyncio.run(run_on_fake_github(arguments.seed, arguments.changes)).items()):
    print(f"{name}: {count}")
