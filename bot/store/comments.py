"""The comments that contain commands. Each revision that adds a command is a row of its own.

The first revision's key is the comment's id. Later revisions have the keys -1, -2 and so on, within their thread.
"""

import sqlalchemy as sa

from bot.core.commands.revisions import list_pending_commands
from bot.store.database import Transaction
from bot.store.tables import comments
from forges.model import Comment


def add_comment(transaction: Transaction, thread_id: int, comment: Comment) -> bool:
    """Store `comment` as unhandled, unless its stored revisions have all its commands. Return whether it is stored."""
    key = comment.id
    if revisions := list(_load_revisions(transaction, thread_id, comment.id).values()):
        if comment in revisions or not list_pending_commands(comment, revisions):
            return False
        min_key = transaction.conn.scalar(sa.select(sa.func.min(comments.c.comment)).filter_by(topic=thread_id))
        key = min(min_key or 0, 0) - 1
    return transaction.insert_if_absent(comments, topic=thread_id, comment=key, body=comment, handled=False)


def list_previous_revisions(transaction: Transaction, thread_id: int, comment: Comment) -> list[Comment]:
    """Return the revisions that were stored before the stored revision `comment`, oldest first."""
    revisions = list(_load_revisions(transaction, thread_id, comment.id).values())
    return revisions[: revisions.index(comment)]


def list_unhandled_comments(transaction: Transaction, thread_id: int) -> list[Comment]:
    """Return the unhandled comments of `thread_id`, with the later revisions last."""
    query = sa.select(comments.c.body).where(comments.c.topic == thread_id, ~comments.c.handled)
    return transaction.fetch_values(query.order_by(comments.c.comment < 0, sa.func.abs(comments.c.comment)))


def list_comments_before(transaction: Transaction, thread_id: int, comment_id: int, max_count: int) -> list[Comment]:
    """Return the `max_count` comments of `thread_id` with the highest keys up to `comment_id`, excluding its own."""
    query = sa.select(comments.c.body).where(comments.c.topic == thread_id, comments.c.comment < comment_id)
    return transaction.fetch_values(query.order_by(comments.c.comment.desc()).limit(max_count))


def mark_comment_handled(transaction: Transaction, thread_id: int, comment: Comment) -> None:
    """Record that the commands in the stored revision `comment` have been handled."""
    keys = [key for key, revision in _load_revisions(transaction, thread_id, comment.id).items() if revision == comment]
    transaction.update_rows(comments, comments.c.topic == thread_id, comments.c.comment.in_(keys), handled=True)


def _load_revisions(transaction: Transaction, thread_id: int, comment_id: int) -> dict[int, Comment]:
    """Return the stored revisions of `comment_id` by key, oldest first."""
    is_candidate = (comments.c.comment == comment_id) | (comments.c.comment < 0)
    query = sa.select(comments).where(comments.c.topic == thread_id, is_candidate).order_by(comments.c.comment.desc())
    return {row.comment: row.body for row in transaction.fetch_rows(query) if row.body.id == comment_id}
