"""What a newer merge takes over from a stalled one, and what the older merge does afterwards."""

from tests.bot.flows.applies.test_job import build_provisioned_root
from tests.support.bot_harness import EXTRA_RESOURCE, UPSTREAM_VALUE
from tests.support.forge_fixtures import run_on_forges

pytestmark = run_on_forges("github")


async def test_hotfix_applies_past_a_failed_upstream_and_is_planned_again_at_its_own_commit(harness):
    hook = f"{{command: [cat, {harness.shared_directory}/ready], targets: [net]}}"
    files = {
        "wavegate.yml": f"hooks: {{before-apply: [{hook}]}}",
        "net/main.tf": build_provisioned_root(harness, "net", "true"),
        "app/main.tf": harness.render_root("app", UPSTREAM_VALUE, upstream="net"),
    }
    await harness.start_with_files(files, ["net", "app"])
    older = await harness.open_pull_request({"net/main.tf": build_provisioned_root(harness, "net", "true", "two")})
    await older.wait_for_plan()
    assert await older.approve_and_merge() == "failure"
    hotfix = await harness.open_pull_request({"app/extra.tf": EXTRA_RESOURCE}, actor="second")
    await hotfix.wait_for_plan()
    assert (await hotfix.approve_and_merge("author"), harness.state_backend.get_applied_value("app")) == (
        "success",
        "one",
    )
    extra_value = harness.state_backend.get_applied_value("app", "extra")
    (harness.shared_directory / "ready").write_text("")
    await older.run_command("author", "/wavegate retry")
    await older.wait_for_state("success")
    assert harness.state_backend.get_applied_value("app") == "two"
    assert extra_value is not None
    assert harness.state_backend.get_applied_value("app", "extra") == extra_value


async def test_writer_of_an_approved_change_in_a_blocked_stage_may_approve_a_hotfix(harness):
    await harness.start_with_app({"wavegate.yml": "waves: [{name: dev, targets: [dev]}, {name: prod, targets: [app]}]"})
    older = await harness.open_app_change(files={"dev/main.tf": build_provisioned_root(harness, "dev", "false")})
    assert await older.approve_and_merge() == "failure"
    hotfix = await harness.open_pull_request({"app/extra.tf": EXTRA_RESOURCE}, actor="reviewer")
    await hotfix.wait_for_plan()
    assert await hotfix.approve_and_merge("author") == "success"
    assert (harness.state_backend.applies, harness.state_backend.get_applied_value("app")) == (["dev", "app"], "two")
    assert await older.wait_for_outcome() == "failure"


async def test_direct_push_with_an_empty_plan_waits_and_no_rule_passes_it_later(harness):
    await harness.start_with_app({"wavegate.yml": "waves: [{name: all, targets: [app], gate: never}]"})
    issue = await harness.wait_for_tracking_issue(await harness.push_to_main({"app/note.tf": "# pushed"}, "second"))
    await issue.wait_for_approve_command()
    pull_request = await harness.open_app_change()
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.applies) == ("waiting", [])
    assert "Superseded" in await issue.wait_for_state("success")
    await pull_request.approve_waiting_wave()
    await pull_request.wait_for_state("success")
