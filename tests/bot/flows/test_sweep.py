"""The sweep detects events whose webhook was lost, even if later webhooks arrived."""

from bot.flows.sweep import discover_repositories
from bot.web.webhooks import REPOSITORIES
from tests.support.forge_fixtures import run_on_forges


@run_on_forges("github")
async def test_sweep_finds_a_lost_command_after_a_later_webhook(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    with harness.forge_driver.fake_forge.webhooks.drop_deliveries():
        await pull_request.post_comment("maintainer", "/wavegate help")
    await pull_request.submit_review("reviewer")
    await harness.wait_for_status(pull_request.head, "approval", "success")
    await discover_repositories(harness.server.app[REPOSITORIES])
    assert "/wavegate retry" in await pull_request.wait_for_comment("@maintainer ")


@run_on_forges("github")
async def test_sweep_finds_a_pull_request_opened_in_the_same_second_as_the_baseline(harness):
    await harness.clone.push_initial_commit({"README.md": "Infrastructure"})
    pull_request = await harness.open_pull_request({"app/main.tf": harness.render_root("app", '"one"')})
    await harness.start_bot()
    assert await pull_request.wait_for_plan() == "success"
