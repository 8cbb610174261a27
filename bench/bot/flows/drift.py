"""Times a drift check of roots with a trivial planner: python -m bench.bot.flows.drift [ROOT_COUNT ...]

One root in ten has drifted. The bot's CPU time includes the fake GitHub, which runs in the same process.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from bench.support.servers import start_test_server
from tests.support.drift_harness import DriftHarness
from tests.support.github import open_github_driver

PLAN_DOCUMENTS = {
    ".wavegate/same": '{"changes": []}',
    ".wavegate/differs": '{"changes": [{"address": "a", "type": "t", "action": "update", "before": 1, "after": 2}]}',
}


async def measure_tick(root_count: int, base_directory: Path) -> None:
    (base_directory / "forge").mkdir()
    roots = [
        {
            "dir": f"r{index}",
            "plan": ["cp", f".wavegate/{'same' if index % 10 else 'differs'}", "{plan}"],
            "apply": ["true"],
        }
        for index in range(root_count)
    ]
    files = {
        "wavegate.yml": json.dumps({"roots": roots}),
        **PLAN_DOCUMENTS,
        **{f"r{index}/a": "a" for index in range(root_count)},
    }
    async with open_github_driver(base_directory / "forge") as driver:
        harness = DriftHarness(driver, None, base_directory, start_test_server)
        await harness.clone.push_initial_commit(files)
        await harness.start_bot()
        try:
            start_time, start_cpu_time = time.monotonic(), time.process_time()
            observations = await harness.run_tick()
            await (await harness.wait_for_drift_issue()).wait_for_note("drift")
            wall_seconds, cpu_seconds = time.monotonic() - start_time, time.process_time() - start_cpu_time
        finally:
            await harness.stop_bot()
    drifted_count = sum(row["state"] == "drifted" for row in observations.values())
    print(
        f"{len(observations):,} roots, {drifted_count} drifted: "
        f"{wall_seconds:.1f} s to the report, {cpu_seconds:.1f} s of it the bot's CPU"
    )


if __name__ == "__main__":
    for root_count in map(int, sys.argv[1:] or ["100", "1000"]):
        with tempfile.TemporaryDirectory() as directory:
            asyncio.run(measure_tick(root_count, Path(directory)))
