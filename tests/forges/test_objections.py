"""Facts about objections on every forge: review comments, edits, dismissals and deleted accounts."""

from forges.model import CommentCreated, PullRequestChanged
from tests.support.forge_driver import MAINTAINER_LOGINS
from tests.support.forge_fixtures import run_on_forges


async def test_review_texts_and_line_comments_are_listed_and_announced(adapter_harness, forge_driver, forge):
    number, _ = await adapter_harness.propose_change()
    thread = adapter_harness.get_thread(number)

    async def wait_for_announcement(action):
        adapter_harness.received_webhooks.clear()
        await action
        await adapter_harness.wait_for_event(
            CommentCreated | PullRequestChanged,
            lambda event: isinstance(event, CommentCreated) or event.may_have_new_comments,
        )

    async with adapter_harness.receive_webhooks():
        await wait_for_announcement(forge_driver.post_comment("author", thread, "Plain"))
        await wait_for_announcement(forge_driver.submit_review("reviewer", number, approve=None, text="Remark"))
        await wait_for_announcement(forge_driver.submit_review("second", number, text="Approval"))
        await forge_driver.advance_time()
        await wait_for_announcement(forge_driver.post_line_comment("maintainer", number, "Line", "change.txt"))
    comments = await forge.list_comments(thread)
    assert [(comment.author.login, comment.body) for comment in comments] == [
        ("author", "Plain"),
        ("reviewer", "Remark"),
        ("second", "Approval"),
        ("maintainer", "Line"),
    ]
    assert len({comment.id for comment in comments}) == 4
    assert all(comment.is_authorship_proven for comment in comments)
    assert await forge.list_comments(thread) == comments


async def test_only_a_changed_body_is_an_edit(adapter_harness, forge_driver, forge, repo):
    number, _ = await adapter_harness.propose_change()
    threads = adapter_harness.get_thread(number), await forge.create_issue(repo, "Tracking", "Details")
    comment_ids = {
        thread: [await forge_driver.post_comment("reviewer", thread, text) for text in ("First", "Second")]
        for thread in threads
    }
    await forge_driver.advance_time()
    for thread, (reacted_id, edited_id) in comment_ids.items():
        await forge_driver.add_reaction("author", thread, reacted_id)
        await forge_driver.edit_comment("admin", thread, edited_id, "Changed")
        assert [
            (comment.body, comment.is_edited, comment.is_authorship_proven)
            for comment in await forge.list_comments(thread)
        ] == [("First", False, True), ("Changed", True, False)]


@run_on_forges("github", "gitea")
async def test_dismissal_reports_its_actor_reason_and_decision(adapter_harness, forge_driver, forge, repo):
    number, _ = await adapter_harness.propose_change()
    await forge_driver.set_access("author", "admin")
    await forge_driver.submit_review("reviewer", number, approve=False)
    await forge_driver.submit_review("second", number, approve=False)
    await forge_driver.submit_review("maintainer", number)
    for reviewer, actor in (("reviewer", "author"), ("second", "admin"), ("maintainer", "admin")):
        await forge_driver.dismiss_review(number, reviewer, actor)
    reviews = await forge.list_reviews(repo, number)
    assert {review.state for review in reviews} == {"dismissed"}
    assert [
        (review.dismissed_decision, review.dismissed_by and review.dismissed_by.login, review.dismissal_reason)
        for review in reviews
    ] == [
        ("changes-requested", "author", "Dismissed"),
        ("changes-requested", "admin", "Dismissed"),
        ("approved", None, ""),
    ]


async def test_objections_survive_the_deletion_of_their_authors(adapter_harness, forge_driver, forge, repo):
    number, _ = await adapter_harness.propose_change()
    thread = adapter_harness.get_thread(number)
    first_objector, second_objector, approver = logins = [
        await forge_driver.create_account(name) for name in ("first", "other", "approver")
    ]
    await forge_driver.submit_review(first_objector, number, approve=False, text="Text")
    await forge_driver.submit_review(second_objector, number, approve=False)
    await forge_driver.submit_review(approver, number)
    await forge_driver.post_comment(first_objector, thread, "Plain")
    await forge_driver.post_line_comment(first_objector, number, "Line", "change.txt")
    objections = [review for review in await forge.list_reviews(repo, number) if review.state == "changes-requested"]
    comment_ids = [comment.id for comment in await forge.list_comments(thread)]
    assert [review.is_author_deleted for review in objections] == [False, False]

    for login in logins:
        await forge_driver.delete_account(login)
    assert [
        (review.id, review.state, review.is_author_deleted) for review in await forge.list_reviews(repo, number)
    ] == [(review.id, "changes-requested", True) for review in objections]
    comments = await forge.list_comments(thread)
    assert [comment.id for comment in comments] == comment_ids
    assert {(comment.is_author_deleted, comment.is_authorship_proven) for comment in comments} == {(True, False)}


async def test_maintainers_are_the_accounts_with_write_access(forge_driver, forge, repo):
    await forge_driver.set_access("second", "read")
    logins = {user.login for user in await forge.list_maintainers(repo)}
    # GitLab's member list has no bot flag.
    assert logins - {"robot"} == {*MAINTAINER_LOGINS, "admin"} - {"second"}
