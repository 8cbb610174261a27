"""Gitea reviews: their decisions, their texts and their line comments."""

from collections.abc import Sequence
from dataclasses import replace

from forges.comment_ids import encode_review_text_id
from forges.errors import ForgeNotFoundError
from forges.gitea import payloads
from forges.gitea.client import GiteaClient, build_repo_path
from forges.gitea.timeline import list_timeline_entries
from forges.model import Comment, Review, ReviewDecision

_DECISIONS: frozendict[str, ReviewDecision] = frozendict(APPROVED="approved", REQUEST_CHANGES="changes-requested")


async def list_reviews(client: GiteaClient, repo: str, number: int) -> list[Review]:
    reviews = select_latest_reviews(await _list_review_payloads(client, repo, number))
    if not any(review.dismissed_decision == "changes-requested" for review in reviews):
        return reviews
    # A dismissal can be undone and repeated, so the last entry for a review is the current one.
    timeline = await list_timeline_entries(client, repo, number)
    dismissals = {str(entry.review_id): entry for entry in timeline if entry.type == "dismiss_review"}
    return [_add_dismissal(review, dismissals.get(review.id)) for review in reviews]


def _add_dismissal(review: Review, entry: payloads.TimelineEntry | None) -> Review:
    if review.dismissed_decision != "changes-requested" or entry is None:
        return review
    actor = entry.user.to_model() if entry.user and not entry.user.is_deleted else None
    return replace(review, dismissed_by=actor, dismissal_reason=entry.body)


async def _list_review_payloads(client: GiteaClient, repo: str, number: int) -> list[payloads.Review]:
    """Return the submitted reviews of pull request `number`, oldest first. A site administrator also sees drafts."""
    rows = await client.list_unpaginated(payloads.Review, f"{build_repo_path(repo)}/pulls/{number}/reviews")
    return sorted((row for row in rows if row.state in (*_DECISIONS, "COMMENT")), key=lambda row: row.id)


def select_latest_reviews(rows: Sequence[payloads.Review]) -> list[Review]:
    """Return each user's latest review decision in `rows`, and every change request of a deleted account."""
    latest_by_user: dict[int, Review] = {}
    orphaned_reviews = []
    for row in rows:
        if (decision := _DECISIONS.get(row.state)) is None:
            continue
        review = Review(
            id=str(row.id),
            user=row.author.to_model(),
            state="dismissed" if row.dismissed else decision,
            commit=row.commit_id or None,
            submitted_at=row.submitted_at,
            dismissed_decision=decision if row.dismissed else None,
            is_author_deleted=row.author.is_deleted,
        )
        if not review.is_author_deleted:
            latest_by_user[review.user.id] = review
        elif decision == "changes-requested":
            orphaned_reviews.append(review)
    return [*latest_by_user.values(), *orphaned_reviews]


async def list_review_comments(
    client: GiteaClient, repo: str, number: int, has_reliable_edit_state: bool
) -> list[Comment]:
    """Return the texts and line comments of the submitted reviews of pull request `number`."""
    reviews = await _list_review_payloads(client, repo, number)
    # A review with line comments is dated from its draft. Only the timeline has the time of submission.
    has_line_comments = any(review.comments_count for review in reviews)
    timeline = await list_timeline_entries(client, repo, number) if has_line_comments else []
    submit_times = {entry.review_id: entry.created_at for entry in timeline if entry.type == "review"}
    comments: list[Comment] = []
    for review in reviews:
        review_comments = [
            replace(row.to_model(), has_reliable_edit_state=has_reliable_edit_state)
            for row in await _list_line_comments(client, repo, number, review)
        ]
        if review.body.strip():
            review_comments.append(_convert_review_text(review))
        comments += (comment.delay_until(submit_times.get(review.id)) for comment in review_comments)
    return comments


def _convert_review_text(review: payloads.Review) -> Comment:
    """Return the text of `review` as it was submitted. An edit changes only the copy in the timeline."""
    return Comment(
        id=encode_review_text_id(review.id),
        author=review.author.to_model(),
        body=review.body,
        created_at=review.submitted_at,
        updated_at=review.submitted_at,
        is_author_deleted=review.author.is_deleted,
    )


async def _list_line_comments(
    client: GiteaClient, repo: str, number: int, review: payloads.Review
) -> list[payloads.Comment]:
    """Return the line comments of `review`, with replies. They share the id sequence of a thread's comments."""
    if not review.comments_count:
        return []
    path = f"{build_repo_path(repo)}/pulls/{number}/reviews/{review.id}/comments"
    try:
        return await client.list_unpaginated(payloads.Comment, path)
    except ForgeNotFoundError:  # The review was deleted, with its comments, after it was listed.
        return []
