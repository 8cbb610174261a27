from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from bot.core.approvals.gate_actions import GateAction
from bot.core.approvals.review_state import get_recorded_decision, update_review_state
from forges.model import Review, User

NOW, MINUTE = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=1)
REVIEWER, AUTHOR = User(1, "reviewer"), User(2, "author")
REJECTION = GateAction("reject", "review", REVIEWER, NOW)
CHANGE_REQUEST = Review("1", REVIEWER, "changes-requested", None, NOW)
LATER_APPROVAL = Review("2", REVIEWER, "approved", None, NOW + MINUTE)


@pytest.mark.parametrize(
    ("other_review", "end_reason"),
    [
        (LATER_APPROVAL, "replaced"),
        (replace(LATER_APPROVAL, state="dismissed", dismissed_decision="approved"), "replaced"),
        (replace(LATER_APPROVAL, state="dismissed"), None),
        (replace(LATER_APPROVAL, submitted_at=NOW - MINUTE), None),
        (replace(LATER_APPROVAL, user=AUTHOR), None),
        (replace(LATER_APPROVAL, is_author_deleted=True), None),
    ],
)
def test_unlisted_change_request_ends_only_by_a_later_decision_of_its_author(other_review, end_reason):
    assert update_review_state(REJECTION, None, [other_review]).end_reason == end_reason


def test_unlisted_approval_ends():
    assert update_review_state(replace(REJECTION, kind="approve"), None, []).end_reason == "dismissed"


def test_dismisser_is_retained_until_the_review_is_restored():
    review = replace(CHANGE_REQUEST, state="dismissed", dismissed_decision="changes-requested", dismissed_by=AUTHOR)
    assert get_recorded_decision(review) == "changes-requested"
    action = update_review_state(REJECTION, review, [review])
    assert (action.end_reason, action.dismissed_by) == ("dismissed", AUTHOR)
    assert update_review_state(action, replace(review, dismissed_by=None), []) == action
    assert update_review_state(action, CHANGE_REQUEST, [CHANGE_REQUEST]) == REJECTION


def test_deleting_an_account_does_not_restore_a_replaced_change_request():
    action, review = replace(REJECTION, end_reason="replaced"), replace(CHANGE_REQUEST, is_author_deleted=True)
    assert update_review_state(action, review, [review]) == action
