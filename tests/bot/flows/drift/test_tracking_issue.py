"""The drift report, and the scheduling priority of a tick."""

import asyncio
from dataclasses import replace

from bot.core.config.model import Config
from bot.core.drift.model import DriftCheckState, DriftDecision
from bot.render.note import drift_issue
from bot.runner.model import Priority
from bot.runner.process.fair_semaphore import FairSemaphore
from tests.bot.core.drift.test_decision import build_observation


def index_observations(*observations):
    return {("root", observation.root): observation for observation in observations}


def test_report_of_many_roots_fits_one_comment_and_groups_duplicates():
    drifted = [build_observation(f"app/{index}") for index in range(1000)]
    unknown = [build_observation(f"db/{index}", "unknown", message="The token has expired.") for index in range(500)]
    body = drift_issue.render_drift_report(
        DriftCheckState(), index_observations(*drifted, *unknown), {}, Config(), 20_000
    )
    assert len(body) <= 20_000
    assert "1,000 drifted, 500 unknown" in body
    assert (body.count('"b"'), body.count("The token has expired.")) == (1, 1)


def test_summary_report_omits_values_and_tool_output():
    read_decision = DriftDecision("read", "tell", detail="exited with 1\nprinted-output")
    observations = index_observations(
        build_observation(after='"a-value"', decision=read_decision),
        build_observation("db", "unknown", message="tool-output"),
    )
    state = DriftCheckState(problems=("wavegate.yml:2: quoted-text",))
    private_strings = ("a-value", "printed-output", "tool-output", "quoted-text")
    full_report, summary_report = (
        drift_issue.render_drift_report(state, observations, {}, Config(note=note), 20_000)
        for note in ("full", "summary")
    )
    assert [text in full_report for text in private_strings] == [True] * 4
    assert not any(text in summary_report + str(drift_issue.build_drift_json(observations)) for text in private_strings)
    assert "a.b" in summary_report


def test_report_escapes_resource_names():
    name = "@all | <b> /close"
    body = drift_issue.render_drift_report(
        DriftCheckState(), {("resource", name): build_observation(name, message="```\n/close")}, {}, Config(), 20_000
    )
    assert "`@all \\| <b> /close`" in body
    assert "\n/close" not in body


def test_comment_reports_only_regressions():
    previous = index_observations(build_observation("same"), build_observation("cured"), build_observation("tired"))
    current = index_observations(
        build_observation("same"),
        build_observation("cured", "in-sync"),
        build_observation("new", "unknown"),
        build_observation("merged", "unapplied"),
    )
    current |= index_observations(replace(build_observation("tired"), decision=DriftDecision(skip_reason="flapping")))
    assert (
        drift_issue.render_regression_comment(previous, current)
        == "**Now flapping:** `tired`. **Now unknown:** `new`. The report has the details."
    )
    assert drift_issue.render_regression_comment(current, current) == ""


async def test_tick_leaves_one_slot_free_and_has_lowest_priority():
    semaphore, started_owners, finish_event = FairSemaphore(2), [], asyncio.Event()

    async def run_plan(owner):
        async with semaphore.acquire_slot(owner, Priority.BACKGROUND if owner == "tick" else Priority.NORMAL):
            started_owners.append(owner)
            await finish_event.wait()

    tasks = [asyncio.create_task(run_plan(owner)) for owner in (*["tick"] * 3, "pull", "pull")]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    assert started_owners == ["tick", "pull"]
    finish_event.set()
    await asyncio.gather(*tasks)
    assert started_owners[2:] == ["pull", "tick", "tick"]
