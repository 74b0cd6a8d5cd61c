"""Starts the workers and watches them."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, overload

from dragoman.bundle import Bundle
from dragoman.errors import EngineError, UnavailableError
from dragoman.runtime import Array
from dragoman.server.engine.cpu import CpuBackend
from dragoman.server.engine.jobs import Hypothesis, Job, Lane, Observer, Pair, Translate
from dragoman.server.engine.queue import Caller, WorkQueue
from dragoman.server.engine.worker import Worker

MAX_WORKERS = 32
"""Beyond this the GIL is the limit, and further cores join a pool that the workers share."""
STALL_SECONDS = 120


class Engine:
    def __init__(self, bundles: Mapping[str, Bundle], threads: int, max_queue_tokens: int, observer: Observer) -> None:
        self.queue = WorkQueue(max_queue_tokens, observer)
        count = min(threads, MAX_WORKERS)
        backends = {name: CpuBackend(bundle, threads, count, self._one_is_busy) for name, bundle in bundles.items()}
        self._workers = [Worker(self.queue, backends, observer) for _ in range(count)]
        for worker in self._workers:
            worker.start()

    @overload
    async def run(self, caller: Caller, model: str, job: Translate, urgent: bool) -> list[Hypothesis]: ...
    @overload
    async def run(self, caller: Caller, model: str, job: Pair, urgent: bool) -> Array: ...
    async def run(self, caller: Caller, model: str, job: Job, urgent: bool) -> Any:
        """Urgent jobs have batches of their own, which get most of the time while they last."""
        return await asyncio.wrap_future(self.queue.submit(caller, Lane(model, type(job), urgent), job))

    def check(self) -> bool:
        """Whether every worker is alive and moving. If not, all waiting callers get an error."""
        now = time.monotonic()
        if all(worker.is_alive() and now - (worker.turn_started or now) < STALL_SECONDS for worker in self._workers):
            return True
        self.queue.close(EngineError("The engine has stopped."))
        return False

    def close(self) -> None:
        self.queue.close(UnavailableError("The translator is shutting down."))
        for worker in self._workers:
            worker.join(timeout=5)

    def _one_is_busy(self) -> bool:
        return sum(worker.turn_started is not None for worker in self._workers) <= 1
