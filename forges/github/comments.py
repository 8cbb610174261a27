"""GitHub's three kinds of comment: issue comments, review texts and line comments."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

from forges.errors import ForgeNotFoundError, ForgeUnavailableError
from forges.github import payloads
from forges.github.client import GitHubClient
from forges.github.reviews import list_review_payloads
from forges.model import Comment, Thread

EDIT_TIMES_QUERY = "query($ids: [ID!]!) { nodes(ids: $ids) { id ... on Comment { lastEditedAt } } }"
MAX_NODES_PER_QUERY = 100


async def list_comments(client: GitHubClient, thread: Thread) -> list[Comment]:
    """Return all comments of `thread`, oldest first."""
    rows = await _list_rows(client, thread, payloads.Comment, "issues")
    reviews = await list_review_payloads(client, thread.repo, thread.number) if thread.kind == "pull" else []
    # Every line comment belongs to a review.
    line_rows = await _list_rows(client, thread, payloads.LineComment, "pulls") if reviews else []
    submit_times = {review.id: review.submitted_at for review in reviews}
    comments = {row.node_id: row.to_model() for row in rows} | {
        row.node_id: row.to_model().delay_until(submit_times.get(row.pull_request_review_id or 0)) for row in line_rows
    }
    rows += line_rows
    review_texts = {review.node_id: text for review in reviews if (text := review.to_comment())}
    # A review has no update time, and that of a comment also changes without an edit, as when its draft is submitted.
    # Bots are not queried: their comments contain no commands, and the note is edited constantly.
    updated_ids = [row.node_id for row in rows if row.is_updated and not (row.user and row.user.type == "Bot")]
    comments |= review_texts
    # Queried after the bodies were read, so that an edit in between marks the comment as edited.
    for node in await _query_edit_times(client, [*updated_ids, *review_texts]):
        comment = comments[node.id]
        updated_at = max(comment.updated_at, node.edited_at or comment.updated_at)
        comments[node.id] = replace(comment, is_edited=node.edited_at is not None, updated_at=updated_at)
    return sorted(comments.values(), key=lambda comment: (comment.created_at, comment.id))


async def _list_rows[Row: payloads.Comment](
    client: GitHubClient, thread: Thread, payload_type: type[Row], collection: str
) -> list[Row]:
    path = f"/repos/{{owner}}/{{repo}}/{collection}/{{number}}/comments"
    return [row async for row in client.iterate_items(payload_type, path, repo=thread.repo, number=thread.number)]


async def _query_edit_times(client: GitHubClient, node_ids: Sequence[str]) -> list[payloads.GraphQLEditTime]:
    nodes = []
    for batch in batched(node_ids, MAX_NODES_PER_QUERY, strict=False):
        try:
            nodes += (await client.query_graphql(payloads.GraphQLEditTimes, EDIT_TIMES_QUERY, ids=batch)).nodes
        except ForgeNotFoundError:  # The caller would conclude that the thread does not exist.
            break
    if [node.id for node in nodes] != list(node_ids):
        raise ForgeUnavailableError("GitHub's list of comments changed while it was being read.")
    return nodes
