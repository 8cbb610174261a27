"""Limits concurrent commands, and shares the slots so that a large pull request cannot starve a small one."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator

from bot.runner.model import Priority


class FairSemaphore:
    """Grants a free slot by priority, then to the waiting owner that holds the fewest, then round-robin."""

    def __init__(self, slot_count: int) -> None:
        self._free_count = slot_count
        self._reserved_count = 1 if slot_count > 1 else 0
        self._held_counts: Counter[str] = Counter()
        self._waiters: dict[tuple[Priority, str], deque[asyncio.Future[None]]] = {}

    @contextlib.asynccontextmanager
    async def acquire_slot(self, owner: str, priority: Priority = Priority.NORMAL) -> AsyncIterator[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault((priority, owner), deque()).append(waiter)
        self._grant_slots()
        try:
            await waiter
            yield
        finally:
            if not waiter.cancelled():
                self._free_count += 1
                self._held_counts -= Counter([owner])
                self._grant_slots()

    @property
    def busy_count(self) -> int:
        return self._held_counts.total()

    @property
    def waiting_count(self) -> int:
        return sum(not waiter.cancelled() for queue in self._waiters.values() for waiter in queue)

    def _grant_slots(self) -> None:
        while self._free_count and self._waiters:
            priority, owner = min(self._waiters, key=lambda key: (key[0], self._held_counts[key[1]]))
            if priority is Priority.BACKGROUND and self._free_count <= self._reserved_count:
                return
            queue = self._waiters.pop((priority, owner))
            waiter = queue.popleft()
            if queue:
                self._waiters[priority, owner] = queue
            if not waiter.cancelled():
                self._free_count -= 1
                self._held_counts[owner] += 1
                waiter.set_result(None)
