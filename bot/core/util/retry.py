"""Exponential backoff."""

import math

MAX_EXPONENT = 20
"""Keeps the delay finite for any `retry_count`."""


def compute_retry_delay(
    retry_count: int,
    initial_delay: float,
    *,
    multiplier: float = 2,
    max_delay: float = math.inf,
    retry_after: float | None = None,
) -> float:
    """Return the seconds to wait after `retry_count` earlier retries: `initial_delay * multiplier**retry_count`.

    `max_delay` limits that backoff. `retry_after`, the delay that a server requested, overrides it if longer.
    """
    backoff = initial_delay * multiplier ** min(retry_count, MAX_EXPONENT)
    return max(retry_after or 0, min(backoff, max_delay))
