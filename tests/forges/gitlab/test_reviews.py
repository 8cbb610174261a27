"""GitLab's change requests, which are read from system notes, and its notes' edit state."""

import pytest

from tests.support.gitlab.records import Note

run_on_both_versions = pytest.mark.parametrize("forge_driver", [{}, {"legacy": True}], indirect=True)


@pytest.fixture
async def merge_request(adapter_harness, fake_gitlab):
    number, _ = await adapter_harness.propose_change()
    return fake_gitlab.merge_requests[number]


@pytest.fixture
def list_reviews(forge, repo, fake_gitlab, merge_request):
    async def list_and_advance_time():
        fake_gitlab.clock.advance_time()
        return await forge.list_reviews(repo, merge_request.iid)

    return list_and_advance_time


@run_on_both_versions
async def test_unassigned_user_objects_despite_their_earlier_approval(forge_driver, merge_request, list_reviews):
    await forge_driver.submit_review("reviewer", merge_request.iid)
    await forge_driver.submit_review("reviewer", merge_request.iid, approve=False)
    assert (len(merge_request.approvals), merge_request.reviewers) == (1, {})
    assert [review.state for review in await list_reviews()] == ["changes-requested"]

    await forge_driver.submit_review("reviewer", merge_request.iid)
    assert [review.state for review in await list_reviews()] == ["approved"]
    await forge_driver.dismiss_review(merge_request.iid, "reviewer")
    assert [(review.state, review.dismissed_decision) for review in await list_reviews()] == [("dismissed", "approved")]


async def test_objection_survives_every_change_of_the_reviewer_state(fake_gitlab, merge_request, list_reviews):
    author, reviewer = fake_gitlab.users["author"], fake_gitlab.users["reviewer"]
    fake_gitlab.request_review(author, merge_request, reviewer)
    fake_gitlab.request_changes(reviewer, merge_request)
    (objection,) = await list_reviews()
    assert (objection.state, objection.submitted_at) == ("changes-requested", merge_request.notes[-1].created_at)
    for change_state in (
        lambda: fake_gitlab.save_draft_note(reviewer, merge_request),
        lambda: fake_gitlab.submit_comment_review(reviewer, merge_request),
        lambda: fake_gitlab.request_review(author, merge_request, reviewer),
        merge_request.reviewers.clear,
    ):
        change_state()
        assert await list_reviews() == [objection]


@run_on_both_versions
async def test_comment_with_the_text_of_a_system_note_is_no_review(fake_gitlab, merge_request, list_reviews):
    fake_gitlab.request_changes(fake_gitlab.users["reviewer"], merge_request)
    objections = await list_reviews()
    fake_gitlab.add_note(fake_gitlab.users["reviewer"], merge_request, "approved this merge request")
    fake_gitlab.add_note(fake_gitlab.users["second"], merge_request, "requested changes")
    assert await list_reviews() == objections


async def test_delayed_approval_note_does_not_end_a_later_objection(
    forge_driver, fake_gitlab, merge_request, list_reviews
):
    await forge_driver.submit_review("reviewer", merge_request.iid)
    approval_note = merge_request.notes.pop()
    await forge_driver.submit_review("reviewer", merge_request.iid, approve=False)
    await forge_driver.advance_time()
    approval_note.created_at = fake_gitlab.now()
    merge_request.notes.append(approval_note)
    assert [review.state for review in await list_reviews()] == ["changes-requested"]


async def test_reviewer_state_without_a_system_note_is_an_objection(fake_gitlab, merge_request, list_reviews):
    merge_request.reviewers[fake_gitlab.users["reviewer"]] = "requested_changes"
    assert [(review.user.login, review.state) for review in await list_reviews()] == [("reviewer", "changes-requested")]


async def test_reaction_to_line_comment_on_a_later_page_is_no_edit(adapter_harness, forge, fake_gitlab, merge_request):
    reviewer, now = fake_gitlab.users["reviewer"], fake_gitlab.now()
    merge_request.notes += [Note(fake_gitlab.next_id(), reviewer, "Remark", now, now) for _ in range(100)]
    note = fake_gitlab.add_note(reviewer, merge_request, "Line", "DiffNote")
    fake_gitlab.clock.advance_time()
    fake_gitlab.add_reaction(merge_request, note.id)
    comment = (await forge.list_comments(adapter_harness.get_thread(merge_request.iid)))[-1]
    assert (comment.body, comment.updated_at > comment.created_at, comment.is_edited) == ("Line", True, False)


async def test_service_account_is_the_only_visible_writer_of_its_change(adapter_harness, forge, repo):
    """A Duo flow opens, pushes and commits as a service account. No API names the user who requested it."""
    number, _ = await adapter_harness.propose_change(actor="robot")
    (commit,) = await forge.list_pull_request_commits(repo, number)
    (push,) = await adapter_harness.list_pushes(number)
    (writer,) = {(await forge.get_pull_request(repo, number)).author, push.pusher, commit.author.user}
    assert (await forge.get_permissions(repo, writer)).is_bot
