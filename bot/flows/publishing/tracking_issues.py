"""Creates the forge issue that tracks drift or a direct push."""

from collections.abc import Mapping

from bot.core.status.tracked_thread import TrackedThread
from bot.flows.context import RepositoryContext
from bot.render.text.tracking_issue import TrackingIssue
from bot.store import jobs, tracked_threads
from bot.store.database import Transaction


async def find_or_create_issue(
    repo: RepositoryContext, thread: TrackedThread, issue: TrackingIssue, open_issues: Mapping[int, str]
) -> None:
    """Give the reserved `thread` an issue on the forge, record that in the ledger, and enqueue the thread's job.

    `open_issues` maps the number of each open issue of the bot to its body. An untracked one with the marker of `issue`
    is reused, because an earlier attempt created it and lost the response.
    """
    marked_numbers = [number for number, body in open_issues.items() if issue.marker in body]

    def list_untracked_numbers(transaction: Transaction) -> list[int]:
        return [number for number in marked_numbers if not tracked_threads.find_thread(transaction, "issue", number)]

    def record_issue(transaction: Transaction, number: int) -> None:
        reference = tracked_threads.set_issue_number(transaction, thread.id, number).reference
        data = {"summary": f"{reference} tracks {issue.subject}", "was": thread.reference}
        transaction.append_ledger_line("issue", data, reference=reference)
        jobs.enqueue_job(transaction, "topic", thread.id)

    number = max(await repo.run_query(list_untracked_numbers), default=None)
    if number is None:
        number = (await repo.forge.create_issue(repo.name, issue.title, issue.body)).number
    await repo.run_transaction(record_issue, number)
