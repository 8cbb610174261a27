"""GitHub's review texts, line comments and dismissals."""

import pytest

from forges.errors import ForgeUnavailableError
from forges.github import comments
from forges.model import CommentCreated, PullRequestChanged


@pytest.fixture
async def pull_request(adapter_harness, fake_github):
    number, _ = await adapter_harness.propose_change()
    return fake_github.issues[number]


@pytest.fixture
def thread(adapter_harness, pull_request):
    return adapter_harness.get_thread(pull_request.number)


async def test_equal_forge_ids_give_distinct_comments_that_match_their_webhooks(
    adapter_harness, forge_driver, fake_github, pull_request, thread
):
    reviewer, drafted_at = forge_driver.users["reviewer"], fake_github.now()
    await forge_driver.advance_time()
    async with adapter_harness.receive_webhooks():
        records = [
            fake_github.post_comment(reviewer, pull_request, "Plain"),
            fake_github.submit_review(reviewer, pull_request, "COMMENTED", "Text"),
            fake_github.post_line_comment(reviewer, pull_request, "Line", "change.txt", drafted_at),
        ]
        fake_github.submit_review(reviewer, pull_request, "PENDING", "Draft")
        await fake_github.webhooks.drain_queue()
    assert len({record.id for record in records}) == 1
    delivered_comments = [event.comment for event in adapter_harness.list_events(CommentCreated)] + [
        event.review_comment for event in adapter_harness.list_events(PullRequestChanged) if event.review_comment
    ]
    listed_comments = await adapter_harness.forge.list_comments(thread)
    assert len({comment.id for comment in listed_comments}) == 3
    assert all(comment.created_at > drafted_at and not comment.is_edited for comment in listed_comments)
    assert {(comment.id, comment.body, comment.is_edited) for comment in delivered_comments} == {
        (comment.id, comment.body, False) for comment in listed_comments
    }


async def test_edits_of_review_texts_and_line_comments_are_detected_across_query_batches(
    adapter_harness, forge_driver, fake_github, forge, pull_request, thread
):
    reviewer, admin = forge_driver.users["reviewer"], forge_driver.users["admin"]
    with fake_github.webhooks.drop_deliveries():
        reviews = [fake_github.submit_review(reviewer, pull_request, "COMMENTED", "Text") for _ in range(101)]
    line_comment = fake_github.post_line_comment(reviewer, pull_request, "Line", "change.txt")
    await forge_driver.advance_time()
    async with adapter_harness.receive_webhooks():
        fake_github.edit_review(admin, pull_request, reviews[-1], "Changed text")
        fake_github.edit_line_comment(admin, pull_request, line_comment, "Changed line")
        await fake_github.webhooks.drain_queue()
    review_event, line_event = (delivery.event for delivery in adapter_harness.list_deliveries())
    assert (review_event.review_comment, review_event.may_have_new_comments) == (None, True)
    edited_comments = [comment for comment in await forge.list_comments(thread) if comment.is_edited]
    assert [comment.body for comment in edited_comments] == ["Changed text", "Changed line"]
    assert line_event.comment == edited_comments[1]


async def test_review_deleted_during_listing_is_a_transient_error(
    forge_driver, forge, pull_request, thread, monkeypatch
):
    await forge_driver.submit_review("reviewer", pull_request.number, text="Text")
    query_edit_times = comments._query_edit_times

    async def delete_and_query(*arguments):
        pull_request.reviews.clear()
        return await query_edit_times(*arguments)

    monkeypatch.setattr(comments, "_query_edit_times", delete_and_query)
    with pytest.raises(ForgeUnavailableError, match="changed while it was being read"):
        await forge.list_comments(thread)


async def test_events_are_read_once_per_dismissal(forge_driver, fake_github, forge, repo, pull_request):
    await forge_driver.submit_review("reviewer", pull_request.number, approve=False)
    await forge.list_reviews(repo, pull_request.number)
    actor = await forge_driver.create_account("dismisser")
    await forge_driver.dismiss_review(pull_request.number, "reviewer", actor)
    await forge_driver.delete_account(actor)
    for _ in range(2):
        (review,) = await forge.list_reviews(repo, pull_request.number)
        assert (review.dismissed_decision, review.dismissed_by) == ("changes-requested", None)
    assert [exchange.template.endswith("/events") for exchange in fake_github.exchanges].count(True) == 1
