"""GitHub reviews. The review list omits who dismissed a review and its decision, which come from the issue events."""

from collections.abc import Iterable
from dataclasses import replace

from cachetools import LRUCache

from forges.github import payloads
from forges.github.app_auth import AppAuthenticator
from forges.github.client import GitHubClient
from forges.github.payloads import convert_account, is_deleted_account
from forges.model import Review, ReviewDecision

_DECISIONS: frozendict[str, ReviewDecision] = frozendict(APPROVED="approved", CHANGES_REQUESTED="changes-requested")


async def list_review_payloads(client: GitHubClient, repo: str, number: int) -> list[payloads.Review]:
    """Return the submitted reviews of pull request `number`, oldest first."""
    path = "/repos/{owner}/{repo}/pulls/{number}/reviews"
    reviews = client.iterate_items(payloads.Review, path, repo=repo, number=number)
    return [review async for review in reviews if review.state != "PENDING"]


def select_latest_reviews(reviews: Iterable[payloads.Review]) -> list[Review]:
    """Return each user's latest review decision in `reviews`, and every possible change request of a deleted account.

    A force-push can change an old review's `commit_id`, so only `submitted_at` shows what the reviewer could have seen.
    """
    latest_by_user: dict[int, Review] = {}
    orphaned_reviews = []
    for payload in reviews:
        if payload.state == "COMMENTED":
            continue
        review = Review(
            id=str(payload.id),
            user=convert_account(payload.user),
            state="dismissed" if payload.state == "DISMISSED" else _DECISIONS[payload.state],
            commit=payload.commit_id,
            submitted_at=payload.submitted_at,
            is_author_deleted=is_deleted_account(payload.user),
        )
        if not review.is_author_deleted:
            latest_by_user[review.user.id] = review
        elif review.state != "approved":
            orphaned_reviews.append(review)
    return [*latest_by_user.values(), *orphaned_reviews]


class ReviewReader:
    def __init__(self, app: AppAuthenticator) -> None:
        self._app = app
        # A dismissal cannot be undone, so the events are read once for each.
        self._dismissals: LRUCache[tuple[str, str], payloads.IssueEvent] = LRUCache(10_000)

    async def list_reviews(self, repo: str, number: int) -> list[Review]:
        client = self._app.get_client(repo)
        reviews = select_latest_reviews(await list_review_payloads(client, repo, number))
        if any(review.state == "dismissed" and (repo, review.id) not in self._dismissals for review in reviews):
            path = "/repos/{owner}/{repo}/issues/{number}/events"
            async for event in client.iterate_items(payloads.IssueEvent, path, repo=repo, number=number):
                if event.dismissed_review:
                    self._dismissals[repo, str(event.dismissed_review.review_id)] = event
        return [_add_dismissal(review, self._dismissals.get((repo, review.id))) for review in reviews]


def _add_dismissal(review: Review, event: payloads.IssueEvent | None) -> Review:
    if review.state != "dismissed" or event is None or event.dismissed_review is None:
        return review
    decision = _DECISIONS.get(event.dismissed_review.state.upper())
    if decision != "changes-requested":
        return replace(review, dismissed_decision=decision)
    return replace(
        review,
        dismissed_decision=decision,
        dismissed_by=None if is_deleted_account(event.actor) else convert_account(event.actor),
        dismissal_reason=event.dismissed_review.dismissal_message or "",
    )
