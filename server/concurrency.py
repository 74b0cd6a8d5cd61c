"""Runs a request's many small tasks without flooding the queue or the event loop."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")
STARTED_AT_ONCE = 8


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], window: int) -> None:
    """At most `window` at a time, started in order. The first failure cancels the rest."""
    waiting = iter(items)

    async def keep_working(first: T) -> None:
        await work(first)
        for item in waiting:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for number, item in zip(range(1, window + 1), waiting, strict=False):
                group.create_task(keep_working(item))
                if number % STARTED_AT_ONCE == 0:
                    await asyncio.sleep(0)  # Other requests get their turn.
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def off_the_loop(compute: Callable[[], T], is_long: bool) -> T:
    return await asyncio.to_thread(compute) if is_long else compute()


@asynccontextmanager
async def in_background(work: Awaitable[None]) -> AsyncIterator[asyncio.Future[None]]:
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
