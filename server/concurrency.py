"""Runs a request's many small tasks without flooding the queue or the event loop."""

import asyncio
import gc
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")


def tune_interpreter() -> None:
    """For a process that only translates, once its models are loaded."""
    sys.setswitchinterval(0.0005)  # A worker needs the GIL for a moment between steps, and would wait 5 ms for it.
    gc.freeze()  # Or every full collection would visit all modules and vocabularies.


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[None]], window: Callable[[], int]) -> None:
    """Started in order, with about `window()` under way at a time. The first failure cancels the rest."""
    if len(items) == 1:
        return await work(items[0])
    waiting, under_way = deque(items), 0

    def top_up() -> None:
        """Tasks start one another, one a turn of the event loop, so other requests get their turns."""
        nonlocal under_way
        if waiting and under_way < window():
            under_way += 1
            group.create_task(work_on(waiting.popleft()))

    async def work_on(item: T) -> None:
        nonlocal under_way
        top_up()
        await work(item)
        under_way -= 1
        top_up()

    try:
        async with asyncio.TaskGroup() as group:
            top_up()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        work = None  # type: ignore[assignment]  # The closures form a cycle, which must not keep the request alive.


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
