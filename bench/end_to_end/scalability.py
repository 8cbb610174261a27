"""Measures large repositories, large plans and long uptime, with the built-in provider to keep runs short."""

import asyncio
from statistics import median

from bench.end_to_end.baselines import MINIMAL_PLAN_COMMANDS
from bench.end_to_end.harness import start_benchmark_harness
from bench.end_to_end.measurements import Measurement
from bench.end_to_end.sample_repositories import generate_root_names, render_builtin_roots

SOAK_PULL_COUNT, SOAK_BATCH_SIZE = 1000, 20


def _render_roots(harness, root_count: int) -> dict[str, str]:
    return render_builtin_roots(harness.state_backend, generate_root_names(root_count))


async def measure_forge_calls(gitea, round_count: int) -> list[Measurement]:
    async with start_benchmark_harness(gitea) as harness:
        await harness.start_bot({})
        _, seconds = await harness.open_pull_request(_render_roots(harness, 300))
        await harness.proxy.wait_until_idle(3)
        request_lines = [call.label for call in harness.proxy.calls]
    progress_edit_count = max(0, sum(request_line.startswith("PATCH") for request_line in request_lines) - 1)
    detail = f"git's included; progress edits beside these: {progress_edit_count} in {seconds:.0f} s"
    call_count = len(request_lines) - progress_edit_count
    return [Measurement("Forge calls for a 300-root pull request", call_count, "", 30, detail=detail)]


async def measure_monorepos(gitea, round_count: int) -> list[Measurement]:
    return [await _measure_monorepo(gitea, round_count, 1, maximum=1), await _measure_monorepo(gitea, round_count, 6)]


async def _measure_monorepo(gitea, round_count: int, files_per_root: int, **goal: float) -> Measurement:
    overheads = []
    async with start_benchmark_harness(gitea) as harness:
        extra_files = {
            f"{name}/{index}.tf": f'locals {{ l{index} = "{name}" }}'
            for name in generate_root_names(1500)
            for index in range(1, files_per_root)
        }
        await harness.start_bot(_render_roots(harness, 1500) | extra_files)
        for revision, name in enumerate(generate_root_names(round_count + 2), 1):
            files = render_builtin_roots(harness.state_backend, [name], revision)
            _, plan_seconds = await harness.open_pull_request(files)
            overheads.append(plan_seconds - await harness.time_baseline(files, [name], MINIMAL_PLAN_COMMANDS))
    detail = f"the first after a start: {overheads[0]:.2f} s"
    case = f"1,500 roots in {1500 * files_per_root:,} files, one touched: time beyond the floor"
    return Measurement(case, median(overheads), " s", detail=detail, **goal)


async def measure_fairness(gitea, round_count: int) -> list[Measurement]:
    async with start_benchmark_harness(gitea) as harness:
        await harness.start_bot({})
        _, isolated_seconds = await harness.open_pull_request(render_builtin_roots(harness.state_backend, ["small"]))
        large_branch, large_head = await harness.create_branch(_render_roots(harness, 200))
        small_branch, small_head = await harness.create_branch(
            render_builtin_roots(harness.state_backend, ["small"], 1)
        )
        await harness.driver.create_pull_request("author", large_branch)
        await harness.proxy.wait_for_status(large_head, "plan", "pending")
        harness.proxy.clear_recording()
        await harness.driver.create_pull_request("author", small_branch)
        end_times = [await harness.proxy.wait_for_status(head, "plan") for head in (small_head, large_head)]
        concurrent_seconds, large_seconds = (
            end_time - harness.proxy.get_arrival_time("pull_request") for end_time in end_times
        )
    detail = f"{isolated_seconds:.2f} s alone; the large one took {large_seconds:.0f} s more"
    return [Measurement("One root, opened while 200 others are being planned", concurrent_seconds, " s", detail=detail)]


async def measure_peak_memory(gitea, round_count: int) -> list[Measurement]:
    measurements = []
    for case, root_count, resource_count in (("1,000 roots", 1000, 1), ("a 10,000-resource plan", 1, 10_000)):
        async with start_benchmark_harness(gitea) as harness:
            await harness.start_bot({})
            roots = generate_root_names(root_count)
            pull, _ = await harness.open_pull_request(
                render_builtin_roots(harness.state_backend, roots, 0, resource_count)
            )
            await harness.reset_recording()
            await harness.driver.submit_review("reviewer", pull.number)
            await harness.proxy.wait_for_status(pull.head, "approval")
            peak_megabytes = harness.read_memory_megabytes("VmHWM")
            measurements.append(Measurement(f"Peak memory, planning and approving {case}", peak_megabytes, " MB", 400))
    return measurements


async def measure_memory_growth(gitea, round_count: int) -> list[Measurement]:
    """Plan and close `SOAK_PULL_COUNT` pull requests, and compare the server's late memory use with its early use."""
    memory_samples = []
    async with start_benchmark_harness(gitea) as harness:
        await harness.start_bot({})
        for start in range(0, SOAK_PULL_COUNT, SOAK_BATCH_SIZE):
            heads = {}
            for number in range(start, start + SOAK_BATCH_SIZE):
                await harness.clone.run_git("checkout", "-q", "--detach", "main")
                heads[f"b{number}"] = await harness.clone.commit_files(
                    render_builtin_roots(harness.state_backend, ["app"], number), "author"
                )
            refspecs = [f"{head}:refs/heads/{branch}" for branch, head in heads.items()]
            await harness.clone.run_git("push", "-q", harness.driver.get_remote_url("author"), *refspecs)
            harness.proxy.clear_recording()
            numbers = [await harness.driver.create_pull_request("author", branch) for branch in heads]
            await asyncio.gather(*(harness.proxy.wait_for_status(head, "plan") for head in heads.values()))
            for number in numbers:
                await harness.driver.close_pull_request("author", number)
            memory_samples.append(harness.read_memory_megabytes("VmRSS"))
    early_megabytes, late_megabytes = median(memory_samples[5:10]), median(memory_samples[-5:])
    detail = f"{late_megabytes:.0f} MB / {early_megabytes:.0f} MB"
    case = "Memory after 1,000 pull requests, over that after 200"
    return [Measurement(case, late_megabytes / early_megabytes, "x", 1.1, detail=detail)]
