"""Starts the workers and watches them."""

import time
from collections.abc import Mapping
from typing import Any, overload

from dragoman.bundle import Bundle
from dragoman.errors import EngineError, UnavailableError
from dragoman.runtime import Array
from dragoman.server.engine import cards
from dragoman.server.engine.cpu import CpuBackend
from dragoman.server.engine.cuda import CudaBackend
from dragoman.server.engine.jobs import Align, Hypothesis, Job, Lane, Observer, Pair, Translate
from dragoman.server.engine.pool import plan_rows
from dragoman.server.engine.queue import Caller, WorkQueue
from dragoman.server.engine.runner import Backend
from dragoman.server.engine.worker import Worker

MAX_WORKERS = 16
"""Beyond this the GIL is the limit, and further cores join a pool that the workers share."""
MIN_WINDOW = 4
STALL_SECONDS = 120


class Engine:
    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        threads: int,
        gpu_memory: float | None,
        max_tokens: float,
        observer: Observer,
    ) -> None:
        self.queue, self._observer = WorkQueue(max_tokens, observer), observer
        self._workers: list[Worker] = []
        teams = self._backends(bundles, threads, gpu_memory)
        self._has_urgent_batches = all(backend.has_urgent_batches for backend in teams[0].values())
        self.appetite = 2 * sum(max(backend.rows for backend in backends.values()) for backends in teams)
        """This many jobs in the queue keep every worker busy."""
        try:
            for backends in teams:  # One by one, since capturing a CUDA graph disturbs every other thread.
                self._workers.append(worker := Worker(self.queue, backends, observer, is_first=not self._workers))
                worker.start()
                worker.ready.result()
        except BaseException:
            self.close()
            raise

    def _backends(
        self, bundles: Mapping[str, Bundle], threads: int, gpu_memory: float | None
    ) -> list[dict[str, Backend]]:
        """For each worker, by model."""
        if any(bundle.manifest.device == "cuda" for bundle in bundles.values()):
            plans = {card.number: plan_rows(bundles, card, gpu_memory) for card in cards.find()}
            return [{name: CudaBackend(one, *plan) for name, one in bundles.items()} for plan in plans.items()]
        count = min(threads, MAX_WORKERS)
        return [{name: CpuBackend(one, threads, count, self._one_is_busy) for name, one in bundles.items()}] * count

    @overload
    async def run(self, caller: Caller, model: str, job: Translate, urgent: bool) -> list[Hypothesis]: ...
    @overload
    async def run(self, caller: Caller, model: str, job: Pair, urgent: bool) -> Array: ...
    async def run(self, caller: Caller, model: str, job: Job, urgent: bool) -> Any:
        """Urgent jobs have batches of their own, which get most of the time while they last."""
        lane = Lane(model, type(job), urgent and self._has_urgent_batches)
        result = await self.queue.submit(caller, lane, job)
        if not isinstance(job, Align):
            self._observer.finished(
                model, len(job.source), len(result[0].tokens if isinstance(job, Translate) else result)
            )
        return result

    def window(self) -> int:
        """How many jobs a caller should have in the queue at a time."""
        return max(self.appetite // max(self.queue.callers, 1), MIN_WINDOW)

    def check(self) -> bool:
        """Whether every worker is alive and moving. If not, all waiting callers get an error."""
        now = time.monotonic()
        if all(worker.is_alive() and now - (worker.turn_started or now) < STALL_SECONDS for worker in self._workers):
            return True
        self.queue.close(EngineError("The engine has stopped."))
        return False

    def close(self, patience: float = 5) -> None:
        self.queue.close(UnavailableError("The translator is shutting down."))
        for worker in self._workers:
            worker.join(timeout=patience)

    def _one_is_busy(self) -> bool:
        return sum(worker.turn_started is not None for worker in self._workers) <= 1
