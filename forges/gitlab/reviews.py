"""GitLab reviews.

The API lists approvers but not the approved commit, which is derived from the diff versions. A change request is read
from its system note: only assigned reviewers have a review state, and a draft comment overwrites it.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from forges.errors import ForgeUnavailableError
from forges.gitlab.client import GitLabClient, build_merge_request_path
from forges.gitlab.payloads import Approval, Approvals, DiffVersion, MergeRequest, Note, Reviewer
from forges.model import Review

CHANGE_REQUEST_NOTE = "requested changes"
APPROVAL_NOTE = "approved this merge request"


async def list_reviews(client: GitLabClient, repo: str, number: int) -> list[Review]:
    path = build_merge_request_path(repo, number)
    # A version that does not support `activity_filter` ignores it, and also returns the comments.
    notes_query = {"order_by": "created_at", "sort": "asc", "activity_filter": "only_activity"}
    approvals, reviewers, notes = await asyncio.gather(
        client.get_object(Approvals, f"{path}/approvals"),
        client.list_paginated(Reviewer, f"{path}/reviewers"),
        client.list_paginated(Note, f"{path}/notes", notes_query),
    )
    versions = await _list_diff_versions(client, repo, number) if approvals.approved_by else []
    return select_latest_reviews(approvals.approved_by, reviewers, notes, versions)


async def _list_diff_versions(client: GitLabClient, repo: str, number: int) -> list[DiffVersion]:
    """Return the diff versions of merge request `number`.

    Call it after reading the approvals, so that no version older than an approval is missing.
    """
    path = build_merge_request_path(repo, number)
    versions = await client.list_paginated(DiffVersion, f"{path}/versions")
    newest_version = max(versions, key=lambda version: version.id, default=None)
    if newest_version is None or newest_version.head_commit_sha != (await client.get_object(MergeRequest, path)).sha:
        raise ForgeUnavailableError(f"GitLab is still processing a change to {repo}!{number}")
    return versions


def select_latest_reviews(
    approvals: Sequence[Approval], reviewers: Sequence[Reviewer], notes: Sequence[Note], versions: Sequence[DiffVersion]
) -> list[Review]:
    """Return each user's latest review decision, and every change request of a deleted account.

    `notes` is ordered oldest first.
    """
    latest_by_user = {approval.user.id: _convert_approval(approval, versions) for approval in approvals}
    system_notes = [note for note in notes if note.system]
    change_requests = [note for note in system_notes if note.body == CHANGE_REQUEST_NOTE]
    change_request_by_user = {note.author.id: note for note in change_requests if not note.author.is_deleted}
    approval_note_by_user = {note.author.id: note for note in system_notes if note.body == APPROVAL_NOTE}
    for user_id, change_request in change_request_by_user.items():
        approval, approval_note = latest_by_user.get(user_id), approval_note_by_user.get(user_id)
        latest_by_user[user_id] = _select_later_decision(change_request, approval, approval_note)
    # Older versions write no system note, and newer ones write it after the state.
    for reviewer in reviewers:
        if reviewer.state == "requested_changes" and reviewer.user.id not in change_request_by_user:
            user = reviewer.user.to_model()
            latest_by_user[user.id] = Review(f"changes:{user.id}", user, "changes-requested", None, None)
    orphaned_reviews = [_convert_change_request(note) for note in change_requests if note.author.is_deleted]
    return [*latest_by_user.values(), *orphaned_reviews]


def _select_later_decision(change_request: Note, approval: Review | None, approval_note: Note | None) -> Review:
    """Return one user's `change_request`, unless their current `approval` or last `approval_note` is later."""
    objection = _convert_change_request(change_request)
    # The approval's own timestamp takes precedence, because its note is written by a background job.
    if approval and approval.submitted_at:
        return approval if approval.submitted_at > change_request.created_at else objection
    if approval_note is None or approval_note.created_at <= change_request.created_at:
        return objection
    # An approval that was revoked or reset since has still ended the change request.
    return approval or replace(
        objection,
        id=f"approval-note:{approval_note.id}",
        state="dismissed",
        submitted_at=approval_note.created_at,
        dismissed_decision="approved",
    )


def _convert_change_request(note: Note) -> Review:
    return Review(
        id=f"changes-note:{note.id}",
        user=note.author.to_model(),
        state="changes-requested",
        commit=None,
        submitted_at=note.created_at,
        is_author_deleted=note.author.is_deleted,
    )


def find_head_at(versions: Sequence[DiffVersion], timestamp: datetime) -> str | None:
    """Return the head of the newest version created strictly before `timestamp`, or None.

    A reviewer cannot have seen a version created at the same instant.
    """
    earlier_versions = [version for version in versions if version.created_at < timestamp]
    return max(earlier_versions, key=lambda version: version.id).head_commit_sha if earlier_versions else None


def _convert_approval(approval: Approval, versions: Sequence[DiffVersion]) -> Review:
    user, timestamp = approval.user.to_model(), approval.approved_at
    if timestamp is None:
        return Review(f"approval:{user.id}", user, "approved", None, None)
    review_id = f"approval:{user.id}:{timestamp.isoformat()}"
    return Review(review_id, user, "approved", find_head_at(versions, timestamp), timestamp)
