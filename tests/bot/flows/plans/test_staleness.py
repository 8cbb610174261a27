"""Planning open pull requests again after a merge."""

from tests.support.bot_harness import wait_until
from tests.support.forge_fixtures import run_on_forges


def count_published_plans(harness, pull_request):
    return sum(line["change"] == f"pull/{pull_request.number}" for line in harness.read_ledger("plan"))


@run_on_forges("github")
async def test_merge_replans_only_the_pull_requests_of_its_roots_after_its_apply(harness):
    await harness.start_with_app()
    copy = 'resource "terraform_data" "copy" {\n  input = "${terraform_data.this.input}-copy"\n}\n'
    affected = await harness.open_pull_request({"app/copy.tf": copy})
    unrelated = await harness.open_pull_request({"dns/main.tf": harness.render_root("dns", '"one"')})
    await affected.wait_for_note(containing="one-copy")
    await unrelated.wait_for_plan()
    assert await (await harness.open_app_change(actor="second")).approve_and_merge() == "success"
    await affected.wait_for_note(containing="two-copy")
    await affected.refresh_approval_state()
    await unrelated.refresh_approval_state()
    assert (count_published_plans(harness, affected), count_published_plans(harness, unrelated)) == (2, 1)


@run_on_forges("github")
async def test_apply_of_a_waiting_merge_replans_the_pull_requests_of_its_roots(harness):
    await harness.start_with_app()
    merged = await harness.open_app_change(actor="second")
    await merged.merge_pull_request()
    assert await merged.wait_for_outcome() == "waiting"
    pull_request = await harness.open_app_change("three")
    await pull_request.wait_for_note(containing='"one"')
    stale_digest = await pull_request.read_digest()
    await merged.approve_waiting_wave()

    async def has_new_digest():
        return "Plan `" in (note := await pull_request.wait_for_note()) and stale_digest not in note

    await wait_until("a new plan", has_new_digest)
    assert '"two"' in await pull_request.wait_for_note()
