"""A script opens a file by a computed path, so that no root is known to read it."""

from tests.support.forge_fixtures import run_on_forges

pytestmark = run_on_forges("github")

# The apply fails with the text of the file, so a message shows whether the file ran.
UNGATED_SCRIPT = "echo ungated-code-ran; exit 1\n"
SCRIPT_FILES = {"app/deploy.sh": 'parent=..; . "$parent/lib/common.sh"\n', "lib/common.sh": "true\n"}
DEPLOY_RESOURCE = {
    "app/deploy.tf": 'resource "terraform_data" "deploy" {\n  input = "deployed"\n'
    '  provisioner "local-exec" {\n    command = "sh deploy.sh"\n  }\n}\n'
}
WATCH_CONFIG = "roots: [{dir: app, watch: [../lib/common.sh]}]"


async def open_planned_change(harness, files):
    pull_request = await harness.open_pull_request(files)
    assert await pull_request.wait_for_plan() == "success"
    return pull_request


async def assert_file_was_closed(pull_request):
    await pull_request.harness.wait_for_status(pull_request.merge_commit or pull_request.head, "apply", "failure")
    message = await pull_request.wait_for_note()
    assert "Closed to applies: lib/common.sh." in message
    assert "`watch`" in message
    assert "ungated-code-ran" not in message


async def test_ungated_file_is_closed_until_it_is_watched_and_reviewed(harness):
    await harness.start_with_app(SCRIPT_FILES)
    files = {"lib/common.sh": "true || echo ungated\n", "app/README.md": "text"}
    # This approval covers the change to `app`, but not the files that no root reads.
    assert await (await harness.open_app_change(files=files, actor="second")).approve_and_merge() == "success"
    pull_request = await open_planned_change(harness, DEPLOY_RESOURCE)
    assert await pull_request.approve_and_merge() == "failure"
    await assert_file_was_closed(pull_request)

    watch_pull_request = await open_planned_change(harness, {"wavegate.yml": WATCH_CONFIG})
    await watch_pull_request.submit_review("second")
    assert await watch_pull_request.refresh_approval_state() == "pending"
    assert await watch_pull_request.approve_and_merge() == "success"
    assert harness.state_backend.get_applied_value("app", "deploy") == "deployed"


async def test_file_of_an_unapproved_root_is_closed_to_other_roots(harness):
    await harness.start_with_app(SCRIPT_FILES)
    files = {"lib/common.sh": UNGATED_SCRIPT, "lib/main.tf": harness.render_root("lib", '"one"')}
    unapproved_pull_request = await harness.open_pull_request(files, actor="second")
    await unapproved_pull_request.merge_pull_request()
    assert await unapproved_pull_request.wait_for_outcome() == "waiting"
    pull_request = await open_planned_change(harness, DEPLOY_RESOURCE)
    assert await pull_request.approve_and_merge() == "failure"
    await assert_file_was_closed(pull_request)


async def test_unread_file_of_the_pull_request_is_closed_before_merge(harness):
    await harness.start_with_app(SCRIPT_FILES | {"wavegate.yml": "apply: before-merge"})
    pull_request = await open_planned_change(harness, DEPLOY_RESOURCE | {"lib/common.sh": UNGATED_SCRIPT})
    await pull_request.submit_review("reviewer")
    await pull_request.run_command("maintainer", "/wavegate apply")
    await assert_file_was_closed(pull_request)
