"""Selects the statuses of a commit that is the head of several open pull requests. Forges keep one set per commit."""

from collections.abc import Sequence
from dataclasses import dataclass

from forges.model import CommitStatus, StatusState

_STATES_BY_SEVERITY: tuple[StatusState, ...] = ("failure", "pending", "success")


@dataclass(frozen=True, slots=True)
class HeadStatuses:
    """The statuses that one open pull request would post on its head if it were the only one."""

    thread_id: int
    number: int
    statuses: tuple[CommitStatus, ...] | None
    """None if this head has not been evaluated yet."""


def select_worst_status(context: str, pull_requests: Sequence[HeadStatuses]) -> tuple[int, CommitStatus | None]:
    """Return (pull request number, status) for the worst status of `context`. None is unevaluated, so it is pending.

    The lowest number wins a tie, so that every pull request in `pull_requests` selects the same status.
    """
    candidates: list[tuple[int, CommitStatus | None]] = []
    for pull_request in pull_requests:
        if pull_request.statuses is None:
            candidates.append((pull_request.number, None))
        else:
            candidates += [
                (pull_request.number, status) for status in pull_request.statuses if status.context == context
            ]
    return min(
        candidates,
        key=lambda candidate: (
            _STATES_BY_SEVERITY.index(candidate[1].state if candidate[1] else "pending"),
            candidate[0],
        ),
    )
