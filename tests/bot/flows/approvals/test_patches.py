"""Which pushes keep a patch, and whose pushes make them a writer of it."""

import asyncio
from dataclasses import replace

import pytest

from tests.support.forge_fixtures import default_to_forges, run_on_forges


def render_pair(first_value, second_value):
    return {
        "app/pair.tf": f'resource "terraform_data" "first" {{ input = "{first_value}" }}\n\n'
        f'resource "terraform_data" "second" {{ input = "{second_value}" }}\n'
    }


@run_on_forges("github")
@pytest.mark.parametrize("method", ["merge", "squash", "rebase"])
async def test_approval_survives_an_update_over_a_nearby_change_and_a_push_to_unread_files(harness, method):
    await harness.start_with_app(render_pair("old", "old"))
    pull_request = await harness.open_pull_request(render_pair("new", "old"))
    await pull_request.wait_for_plan()
    await pull_request.submit_review("reviewer")
    nearby_pull_request = await harness.open_pull_request(render_pair("old", "new"), actor="second")
    await nearby_pull_request.wait_for_plan()
    assert await nearby_pull_request.approve_and_merge("maintainer") == "success"
    await pull_request.push_files({"src/main.go": "package main"}, actor="reviewer")
    if method == "rebase":
        await pull_request.rebase_branch(actor="reviewer")
    else:
        pull_request.head = await harness.forge_driver.update_branch("reviewer", pull_request.number)
    await pull_request.wait_for_plan()
    assert await pull_request.refresh_approval_state() == "success"
    await pull_request.merge_pull_request(method)
    assert await pull_request.wait_for_outcome() == "success"
    assert harness.state_backend.get_applied_value("app", "first") == "new"


@run_on_forges("github")
async def test_moving_a_line_into_another_resource_with_identical_context_voids_the_approval(harness):
    def render_resources(modified_name):
        padding = "  # padding\n" * 4
        return {
            "app/pair.tf": "".join(
                f' resource "terraform_data" "{name}" {{\n{padding}'
                + ("  lifecycle { prevent_destroy = true }\n" if name == modified_name else "")
                + f"{padding} }}\n"
                for name in ("first", "second")
            )
        }

    await harness.start_with_app(render_resources(None))
    pull_request = await harness.open_app_change(files=render_resources("first"))
    await pull_request.submit_review("reviewer")
    await pull_request.push_files(render_resources("second"))
    await pull_request.wait_for_comment("the patch has changed")
    assert await pull_request.refresh_approval_state() == "pending"


@run_on_forges("github")
async def test_push_to_an_unread_file_changes_the_patch_once_a_root_reads_it(harness):
    await harness.start_with_app({"shared/value.txt": "old"})
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    await pull_request.push_files({"shared/value.txt": "new"}, actor="second")
    await pull_request.wait_for_plan()
    assert await pull_request.refresh_approval_state() == "success"
    reader = await harness.open_pull_request({"app/read.tf": 'locals {\n  value = file("../shared/value.txt")\n}\n'})
    await reader.wait_for_plan()
    assert await reader.approve_and_merge("maintainer") == "success"
    await pull_request.wait_for_comment("the patch has changed")
    await pull_request.submit_review("second")
    assert await pull_request.refresh_approval_state() == "pending"


@default_to_forges("github")
@pytest.mark.parametrize("is_merged", [True, False])
async def test_reused_branch_does_not_inherit_the_pushers_of_an_earlier_pull_request(harness, is_merged):
    await harness.start_with_app()
    earlier_pull_request = await harness.open_app_change(actor="reviewer", branch="shared")
    if is_merged:
        await earlier_pull_request.submit_review("maintainer")
        await earlier_pull_request.merge_pull_request("squash")
        assert await earlier_pull_request.wait_for_outcome() == "success"
    else:
        await harness.forge_driver.close_pull_request("reviewer", earlier_pull_request.number)
        await earlier_pull_request.run_command("admin", "/wavegate status")
    pull_request = await harness.open_app_change("three", branch="shared")
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "success"


@run_on_forges("github")
async def test_new_pull_request_for_the_same_commits_keeps_their_pushers(harness):
    await harness.start_with_app()
    closed_pull_request = await harness.open_app_change()
    await closed_pull_request.push_files({"app/extra.tf": "locals {}"}, actor="reviewer", committer="author")
    await harness.forge_driver.close_pull_request("author", closed_pull_request.number)
    await closed_pull_request.run_command("admin", "/wavegate status")
    await closed_pull_request.push_files({"app/more.tf": "locals {}"})
    number = await harness.forge_driver.create_pull_request("author", closed_pull_request.branch, "main", False)
    pull_request = harness.get_pull_request(number, closed_pull_request.branch, closed_pull_request.head)
    await pull_request.wait_for_plan()
    await pull_request.submit_review("reviewer")
    assert "you pushed" in await pull_request.wait_for_comment("you wrote this change")


async def push_without_events(pull_request):
    """Push as `second` with no webhook, then remove the push from the activity feed and return it."""
    fake_github = pull_request.harness.forge_driver.fake_forge
    with fake_github.webhooks.drop_deliveries():
        await pull_request.push_files({"app/extra.tf": "locals {}"}, actor="second", committer="author")
    return fake_github.repo.activity.pop()


@run_on_forges("github")
async def test_unknown_pusher_requires_one_more_approval_until_it_is_reported(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    hidden_event = await push_without_events(pull_request)
    await pull_request.post_comment("author", "/wavegate status")
    await pull_request.wait_for_plan()
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "pending"
    await pull_request.merge_pull_request()
    assert await pull_request.wait_for_outcome() == "waiting"
    harness.forge_driver.fake_forge.repo.activity.append(hidden_event)
    await pull_request.run_command("admin", "/wavegate status")
    assert await pull_request.wait_for_outcome(accept_waiting=False) == "success"


@run_on_forges("github")
async def test_gate_is_not_published_while_the_pusher_may_still_be_reported(harness):
    harness.timings = replace(harness.timings, direct_push_grace_period=60)
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    delayed_event = await push_without_events(pull_request)
    await pull_request.post_comment("author", "/wavegate status")
    await harness.wait_for_status(pull_request.head, "plan", "pending")
    await asyncio.sleep(2)
    assert (await harness.forge_driver.get_status(pull_request.head, "wavegate/plan"))[0] == "pending"
    harness.forge_driver.fake_forge.repo.activity.append(delayed_event)
    await pull_request.run_command("maintainer", "/wavegate status")
    await pull_request.wait_for_plan()
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "success"
