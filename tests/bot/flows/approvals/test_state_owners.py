"""The state `mirror` has the lineage of the state `app`, under an address that has no resemblance to it."""

from tests.support.forge_fixtures import run_on_forges

pytestmark = run_on_forges("github")

CONFIG = {"wavegate.yml": "waves: [{name: free, targets: ['sandbox*'], gate: never}]"}


async def open_sandbox_change(harness, name, state):
    pull_request = await harness.open_pull_request({f"{name}/main.tf": harness.render_root(state, '"taken"')})
    assert await pull_request.wait_for_plan() == "success"
    return pull_request


async def test_root_takes_the_rules_of_the_root_whose_lineage_it_has(harness):
    await harness.start_with_app(CONFIG)
    harness.state_backend.documents["mirror"] = harness.state_backend.documents["app"]
    pull_request = await open_sandbox_change(harness, "sandbox", "mirror")
    # No gate has seen a plan of `app`, so any existing state may be its state.
    assert await pull_request.refresh_approval_state() == "pending"
    assert await (await open_sandbox_change(harness, "sandbox-new", "new")).refresh_approval_state() == "success"

    assert await (await harness.open_app_change()).approve_and_merge() == "success"
    await pull_request.merge_pull_request()
    assert await pull_request.wait_for_outcome() == "waiting"
    assert harness.state_backend.get_applied_value("mirror") == "one"
