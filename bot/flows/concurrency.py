"""Running coroutines concurrently, and cancelling them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import structlog

POLL_INTERVAL_SECONDS = 0.2

log = structlog.get_logger()


async def run_concurrently[T](coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Return the results of `coroutines`, in order. The first exception cancels the others, and is then raised."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


@asynccontextmanager
async def run_in_background(coroutine: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `coroutine` until the block exits. Unlike a `TaskGroup`, this does not wrap the block's exceptions."""
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()


def poll_condition(
    condition: Callable[[], Awaitable[bool]], callback: Callable[[], object]
) -> AbstractAsyncContextManager[None]:
    """Poll `condition` until the block exits, and call `callback` each time it is true.

    Polling is needed because the condition is in the database, which any process can write.
    """

    async def poll_forever() -> None:
        is_failing = False
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            try:
                if await condition():
                    callback()
                is_failing = False
            except Exception as error:
                # One line for each outage, not one for each poll.
                if not is_failing:
                    log.warning("cancellation poll failed; retrying", error=type(error).__name__)
                is_failing = True

    return run_in_background(poll_forever())


async def run_until_cancelled[T](
    is_cancelled: Callable[[], Awaitable[bool]], coroutine: Coroutine[Any, Any, T]
) -> T | None:
    """Return the result of `coroutine`, or cancel it and return None when `is_cancelled` returns True."""
    task = asyncio.create_task(coroutine)
    async with poll_condition(is_cancelled, lambda: task.cancelling() or task.cancel()):
        try:
            return await task
        except asyncio.CancelledError:
            current_task = asyncio.current_task()
            if current_task and current_task.cancelling():
                raise
            return None
