"""Derives the state of a recorded review from the reviews that the forge lists now."""

from collections.abc import Sequence
from dataclasses import replace

from bot.core.approvals.gate_actions import GateAction
from forges.model import Review, ReviewDecision


def get_recorded_decision(review: Review) -> ReviewDecision | None:
    """Return the decision to record for `review`. A change request is recorded even if it is already dismissed."""
    if review.state != "dismissed":
        return review.state
    return review.dismissed_decision if review.dismissed_decision == "changes-requested" else None


def update_review_state(action: GateAction, review: Review | None, reviews: Sequence[Review]) -> GateAction:
    """Return `action` with its current end reason. `review` is its entry in `reviews`, or None if it has none."""
    if review is None:
        if any(_is_replacement(other, action) for other in reviews):
            return replace(action, end_reason="replaced")
        # A change request outlives the deletion of the review and of its author's account.
        return action if action.kind == "reject" else replace(action, end_reason=action.end_reason or "dismissed")
    if review.is_author_deleted and action.end_reason == "replaced":
        return action  # The forge can no longer tell that the same user reviewed again.
    if review.state != "dismissed":
        return replace(action, end_reason=None, dismissed_by=None, dismissal_reason="")
    return replace(
        action,
        end_reason="dismissed",
        dismissed_by=review.dismissed_by or action.dismissed_by,
        dismissal_reason=review.dismissal_reason or action.dismissal_reason,
    )


def _is_replacement(review: Review, action: GateAction) -> bool:
    """Return whether `review` is a later decision by the actor of `action`. Deleting a review reveals an older one."""
    if review.user.id != action.actor.id or review.is_author_deleted:
        return False
    if review.state == "dismissed" and (action.kind == "approve" or review.dismissed_decision is None):
        return False
    return review.submitted_at is None or not action.has_forge_timestamp or review.submitted_at >= action.timestamp
