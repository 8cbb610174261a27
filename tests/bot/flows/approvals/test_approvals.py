"""The lifecycle of an approval, and every kind of writer."""

from tests.support.forge_fixtures import default_to_forges, run_on_forges


@default_to_forges("github")
async def test_approval_survives_a_rebase_and_a_readme_change_but_not_a_code_change(harness):
    await harness.start_with_app({"README.md": "Infrastructure"})
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    await harness.push_to_main({"src/main.go": "package main"}, actor="second")
    await pull_request.rebase_branch(actor="reviewer")
    await pull_request.push_files({"README.md": "Our infrastructure"}, actor="reviewer")
    await pull_request.wait_for_plan()
    assert await pull_request.refresh_approval_state() == "success"

    provisioner = 'provisioner "local-exec" {\n    command = "true"\n  }'
    await pull_request.push_files({"app/main.tf": harness.render_root("app", '"two"', resource_body=provisioner)})
    await pull_request.wait_for_plan()
    comment = await pull_request.wait_for_comment("the patch has changed")
    assert comment.startswith("@reviewer ")
    assert await pull_request.refresh_approval_state() == "pending"
    assert "say which" in await pull_request.run_command("reviewer", "/wavegate approve")
    assert "counts" in await pull_request.run_command(
        "reviewer", f"/wavegate approve {await pull_request.read_digest()}"
    )
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("success", "two")


@default_to_forges("gitlab")
async def test_review_before_the_plan_is_ignored_and_gets_the_approve_command(harness):
    await harness.start_with_app()
    await harness.stop_bot()
    pull_request = await harness.open_pull_request({"app/main.tf": harness.render_root("app", '"two"')})
    await pull_request.submit_review("reviewer")
    await harness.forge_driver.advance_time()
    await harness.start_bot()
    await pull_request.wait_for_plan()
    approve_command = f"/wavegate approve {await pull_request.read_digest()}"
    assert "came before this plan" in await pull_request.wait_for_comment(approve_command)
    assert await pull_request.refresh_approval_state() == "pending"
    await pull_request.run_command("reviewer", approve_command)
    assert await pull_request.refresh_approval_state() == "success"


@default_to_forges("github")
async def test_pushers_committers_and_co_authors_never_count_even_after_a_force_push(harness):
    await harness.start_with_app()
    trailers = "Change\n\nCo-authored-by: Second <second@example.com>\nco-authored-by: Who <who@elsewhere.example>"
    pull_request = await harness.open_app_change(message=trailers)
    await pull_request.submit_review("reviewer")
    assert await pull_request.refresh_approval_state() == "success"
    # The commit names the author, so only the push event identifies the reviewer.
    await pull_request.push_files({"app/extra.tf": "locals {}"}, actor="reviewer", committer="author")
    assert "you pushed" in await pull_request.wait_for_comment("you wrote this change")
    await pull_request.push_files({"app/more.tf": "locals {}"}, committer="maintainer")
    await pull_request.wait_for_plan()
    await harness.clone.run_git("reset", "-q", "--soft", "HEAD~3")
    await pull_request.push_files({}, message="Squashed")
    await pull_request.wait_for_plan()
    for login in ("reviewer", "second", "maintainer"):
        await pull_request.submit_review(login)
    assert await pull_request.refresh_approval_state() == "pending"
    assert "who@elsewhere.example" in await pull_request.wait_for_note()
    await pull_request.merge_pull_request()
    assert await pull_request.wait_for_outcome() == "waiting"
    assert "does not count" in await pull_request.approve_waiting_wave("second")
    await pull_request.approve_waiting_wave("admin")
    assert await pull_request.wait_for_outcome(accept_waiting=False) == "success"


@default_to_forges("gitlab")
async def test_updating_the_branch_adds_no_writer(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    await harness.push_to_main({"src/main.go": "package main"}, actor="second")
    pull_request.head = await harness.forge_driver.update_branch("reviewer", pull_request.number)
    await pull_request.wait_for_plan()
    assert (await pull_request.approve_and_merge(), harness.state_backend.get_applied_value("app")) == (
        "success",
        "two",
    )


@default_to_forges("gitlab")
async def test_dismissal_revocation_and_lost_access_each_invalidate_an_approval(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    await pull_request.run_command("second", "/wavegate approve")
    await pull_request.submit_review("maintainer")
    await harness.forge_driver.set_access("maintainer", "read")
    await pull_request.run_command("second", "/wavegate revoke")
    assert await pull_request.refresh_approval_state() == "success"
    await harness.forge_driver.dismiss_review(pull_request.number, "reviewer")
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("waiting", "one")
    note = await pull_request.wait_for_note()
    assert all(reason in note for reason in ("dismissed", "revoked", "no write access"))


@run_on_forges("github")
async def test_approval_expires_after_its_lifetime(harness):
    await harness.start_with_app({"wavegate.yml": "approval_lifetime: 2d"})
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    harness.clock_offset_days = 1
    assert await pull_request.refresh_approval_state() == "success"
    harness.clock_offset_days = 3
    assert await pull_request.refresh_approval_state() == "pending"
    await pull_request.wait_for_comment("expired")


@run_on_forges("github", "gitlab")
async def test_reviews_and_commands_of_bots_are_ignored(harness):
    await harness.start_with_app({"wavegate.yml": "bots: [second]"})
    if harness.forge_driver.name == "gitlab":
        await harness.forge_driver.get_robot_login()
    pull_request = await harness.open_app_change()
    for bot_login in ("robot", "second"):
        await pull_request.submit_review(bot_login)
        await pull_request.post_comment(bot_login, "/wavegate approve")
    assert await pull_request.refresh_approval_state() == "pending"
    assert (await pull_request.wait_for_note()).count("bots never count") == 2
    assert len(await pull_request.list_bot_comments()) == 2


@default_to_forges("github")
async def test_command_added_by_editing_a_comment_is_ignored(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    comment_id = await pull_request.post_comment("reviewer", "Looking at it.")
    await harness.forge_driver.advance_time()
    await harness.forge_driver.edit_comment("admin", pull_request.thread, comment_id, "/wavegate approve")
    await pull_request.post_comment("reviewer", "> /wavegate approve\n\n```\n/wavegate approve\n```")
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("waiting", "one")


@default_to_forges("github")
async def test_rejection_closes_the_gate_until_its_author_or_an_overrider_lifts_it(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    await pull_request.submit_review("second", approve=False)
    assert await pull_request.refresh_approval_state() == "failure"
    await pull_request.submit_review("second")
    assert await pull_request.refresh_approval_state() == "success"
    await pull_request.run_command("maintainer", "/wavegate reject not during the freeze")
    digest = await pull_request.read_digest()
    await pull_request.merge_pull_request()
    assert "Refused" in await pull_request.wait_for_state("failure")
    assert "not an overrider" in await pull_request.run_command(
        "second", f"/wavegate override app {digest} it is urgent"
    )
    assert harness.state_backend.get_applied_value("app") == "one"
    await pull_request.run_command("admin", f"/wavegate override app {digest} the freeze is over")
    await pull_request.wait_for_state("success")
    assert harness.state_backend.get_applied_value("app") == "two"


@default_to_forges("github")
async def test_writer_of_an_unapproved_prior_change_cannot_approve(harness):
    await harness.start_with_app()
    unapproved_pull_request = await harness.open_pull_request(
        {"app/extra.tf": 'resource "terraform_data" "extra" {\n  input = "mine"\n}\n'}, actor="reviewer"
    )
    await unapproved_pull_request.merge_pull_request()
    assert await unapproved_pull_request.wait_for_outcome() == "waiting"
    pull_request = await harness.open_app_change()
    assert unapproved_pull_request.merge_commit[:10] in await pull_request.wait_for_note()
    assert await pull_request.approve_and_merge("reviewer") == "waiting"
    assert f"pull request {pull_request.number}" in await unapproved_pull_request.wait_for_state("success")
    await pull_request.approve_waiting_wave("second")
    assert await pull_request.wait_for_outcome(accept_waiting=False) == "success"
    assert harness.state_backend.get_applied_value("app") == "two"
    assert harness.state_backend.get_applied_value("app", "extra") == "mine"
    assert await (await harness.open_app_change("three")).approve_and_merge("reviewer") == "success"


@run_on_forges("github")
async def test_writer_of_a_previously_unread_module_cannot_approve(harness):
    await harness.start_with_app()
    module_pull_request = await harness.open_pull_request(
        {"modules/x/main.tf": 'resource "terraform_data" "x" {}'}, actor="reviewer"
    )
    await module_pull_request.merge_pull_request()
    assert await module_pull_request.wait_for_outcome() == "success"
    pull_request = await harness.open_app_change(files={"app/x.tf": 'module "x" {\n  source = "../modules/x"\n}\n'})
    await pull_request.submit_review("reviewer")
    assert f"you wrote #{module_pull_request.number}" in await pull_request.wait_for_comment("does not count")
    assert await pull_request.approve_and_merge("second") == "success"


@run_on_forges("gitlab")
async def test_unapproved_merge_invalidates_the_approval_of_an_older_plan(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    await pull_request.submit_review("reviewer")
    unapproved_pull_request = await harness.open_pull_request({"app/quiet.tf": "locals {}"}, actor="second")
    await unapproved_pull_request.merge_pull_request()
    assert await unapproved_pull_request.wait_for_outcome() == "waiting"
    assert "with no approval" in await pull_request.wait_for_comment("does not count")
    await pull_request.wait_for_plan()
    await pull_request.run_command("reviewer", "/wavegate approve")
    await pull_request.merge_pull_request()
    assert (await pull_request.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("success", "two")


@default_to_forges("github")
async def test_direct_push_waits_for_approval_on_a_tracking_issue(harness):
    await harness.start_with_app({"wavegate.yml": "waves: [{name: all, targets: ['**'], gate: never}]"})
    await harness.clone.create_branch("direct")
    commit = await harness.clone.commit_files({"app/main.tf": harness.render_root("app", '"two"')}, actor="author")
    await harness.clone.push_branch("main", actor="second")
    issue = await harness.wait_for_tracking_issue(commit)
    assert (await issue.wait_for_outcome(), harness.state_backend.get_applied_value("app")) == ("waiting", "one")
    assert '"two"' in await issue.wait_for_note()
    for writer in ("author", "second"):
        assert "does not count" in await issue.approve_waiting_wave(writer)
    await issue.approve_waiting_wave("reviewer")
    assert await issue.wait_for_outcome(accept_waiting=False) == "success"
    assert harness.state_backend.get_applied_value("app") == "two"
    await issue.wait_until_closed()


@run_on_forges("github")
async def test_emergency_approves_one_digest_once_and_is_announced(harness):
    await harness.start_with_app()
    pull_request = await harness.open_app_change()
    await pull_request.merge_pull_request()
    digest = (await pull_request.wait_for_approve_command()).split()[-1]
    exit_code, output = await harness.run_cli(
        "emergency", harness.forge_driver.repo, str(pull_request.number), "0" * 12, "everyone is away"
    )
    assert (exit_code, digest in output) == (1, True)
    assert (
        await harness.run_cli(
            "emergency", harness.forge_driver.repo, str(pull_request.number), digest, "everyone is away"
        )
    )[0] == 0
    assert "everyone is away" in await pull_request.wait_for_comment("Emergency")
    assert await pull_request.wait_for_outcome(accept_waiting=False) == "success"
    assert harness.state_backend.get_applied_value("app") == "two"
    assert "emergency" in [line["data"]["act"]["kind"] for line in harness.read_ledger("act")]
