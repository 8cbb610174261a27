"""Group commit: items that arrive during a write share the next transaction, and so one disk sync."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import structlog

log = structlog.get_logger()


class WriteBatcher[T]:
    def __init__(self) -> None:
        self._pending_items: dict[object, T] = {}
        self._write_lock = asyncio.Lock()

    async def write_item(self, item: T, write_batch: Callable[[Sequence[T]], Awaitable[None]]) -> None:
        """Return when `item` has been written, alone or in a batch. `write_batch` must be atomic."""
        self._pending_items[item_key := object()] = item
        try:
            async with self._write_lock:
                if item_key in self._pending_items and len(batch := dict(self._pending_items)) > 1:
                    try:
                        await write_batch(list(batch.values()))
                    except Exception as error:
                        # Each item is then written alone, so that one invalid item cannot fail the others.
                        log.warning("batch write failed", item_count=len(batch), error=type(error).__name__)
                    else:
                        for key in batch:
                            self._pending_items.pop(key, None)
                if item_key in self._pending_items:
                    await write_batch([item])
        finally:
            self._pending_items.pop(item_key, None)
