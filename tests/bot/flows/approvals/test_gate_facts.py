"""The facts that the flows supply to the gate: code changes, bot writers and maintainers."""

import pytest

from bot.core.change_set import ChangeSet, Dependency
from bot.core.roots.affected_roots import AffectedRoot
from bot.core.roots.model import Root
from bot.flows.approvals.evaluation import GateRequest, mark_code_change
from tests.support.builders.gate_builder import build_gate_root, build_prior_change
from tests.support.forge_fixtures import run_on_forges

UNTOUCHED_CASES = {
    "nothing": (False, "unchanged", ("dns",)),
    "changed-dependency": (True, "changed", ()),
    "unapproved-prior-change": (True, "unchanged", ("app",)),
}


@pytest.mark.parametrize(("expected", "status", "unapproved"), UNTOUCHED_CASES.values(), ids=UNTOUCHED_CASES)
def test_untouched_root_has_code_change(expected, status, unapproved):
    dependency = Dependency("module", "module.m", "git::m", "", "0" * 64, status=status)
    root = build_gate_root(changes=ChangeSet(dependencies=(dependency,)))
    affected_roots = {"app": AffectedRoot(Root("app", "app"), ("app",), touched=False)}
    request = GateRequest(1, "", "patch", "main", "tree", affected_roots, {})
    assert mark_code_change(root, request, [build_prior_change(unapproved=unapproved)]).has_code_change == expected


@run_on_forges("github")
async def test_code_change_with_empty_plan_waits_for_its_quorum(harness):
    await harness.start_with_app()
    pull_request = await harness.open_pull_request({"app/locals.tf": "locals {\n  unused = 1\n}\n"})
    await pull_request.wait_for_plan()
    assert await pull_request.refresh_approval_state() == "pending"
    await pull_request.merge_pull_request()
    assert await pull_request.wait_for_outcome() == "waiting"
    await pull_request.approve_waiting_wave()
    assert await pull_request.wait_for_outcome(accept_waiting=False) == "success"
    assert harness.state_backend.applies == []
    assert harness.replay_gate_decisions() >= 2


@run_on_forges("github")
async def test_change_written_only_by_a_bot_needs_one_more_approval(harness):
    await harness.start_with_app({"wavegate.yml": "approvals: [{extra_for_bots: true}]"})
    pull_request = await harness.open_app_change(actor="robot")
    await pull_request.wait_for_plan()
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "pending"
    await pull_request.submit_review("maintainer")
    assert await pull_request.refresh_approval_state() == "success"


@run_on_forges("gitlab")
async def test_note_reports_too_few_maintainers_until_access_is_granted(harness):
    await harness.start_with_app({"wavegate.yml": "approvals: [{count: 4}]"})
    await harness.forge_driver.set_access("second", "read")
    pull_request = await harness.open_app_change()
    await pull_request.wait_for_note(containing="wavegate emergency")
    await harness.forge_driver.set_access("second", "write")
    assert await pull_request.refresh_approval_state() == "pending"
    assert "wavegate emergency" not in await pull_request.wait_for_note()
