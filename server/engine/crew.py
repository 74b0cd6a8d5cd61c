"""The workers of one process, and how a machine's cores are shared among such crews."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from dragoman.bundle import Bundle
from dragoman.server.engine import cards
from dragoman.server.engine.cpu import CpuBackend
from dragoman.server.engine.cuda import CudaBackend
from dragoman.server.engine.jobs import Lane, Owner, Ticket
from dragoman.server.engine.pool import plan_rows
from dragoman.server.engine.queue import WorkQueue
from dragoman.server.engine.runner import Backend
from dragoman.server.engine.worker import Worker

BASE_CORES, BASE_SIZE = 4, 6 * 512**2
"""So many workers share a GIL with little loss, on a decoder of this size: its layers, times its width squared."""
MOST_CORES = 16
STALL_SECONDS = 120


class Plan(NamedTuple):
    bundles: Mapping[str, Bundle]
    threads: int
    gpu_memory: float | None

    @property
    def is_for_cuda(self) -> bool:
        return any(bundle.manifest.device == "cuda" for bundle in self.bundles.values())


def plan_crews(whole: Plan, most: int) -> list[Plan]:
    """Each crew has its own copy of the weights. A larger model is less held up by Python, so it gets fewer."""
    size = max(bundle.manifest.cache.layers * bundle.manifest.cache.width**2 for bundle in whole.bundles.values())
    cores = min(max(BASE_CORES * size // BASE_SIZE, BASE_CORES), MOST_CORES)
    count = 1 if whole.is_for_cuda else max(min(whole.threads // cores, most), 1)
    return [whole._replace(threads=len(range(first, whole.threads, count))) for first in range(count)]


class Crew:
    """A queue, and a worker for each core or card."""

    def __init__(self, plan: Plan, owner: Owner) -> None:
        self._queue, self._owner, self._workers = WorkQueue(owner), owner, list[Worker]()
        self._teams = self._open_backends(plan)
        self.drop = self._queue.drop

    def start(self) -> int:
        """Returns the rows that it runs at a time."""
        for backends in self._teams:  # One by one, since capturing a CUDA graph disturbs every other thread.
            self._workers.append(worker := Worker(self._queue, backends, self._owner, is_first=not self._workers))
            worker.start()
            worker.ready.result()
        return sum(max(backend.rows for backend in backends.values()) for backends in self._teams)

    def put(self, caller: int, lane: Lane, ticket: Ticket) -> None:
        """Urgent jobs have batches of their own, which get most of the time while they last."""
        shares_a_batch = lane.urgent and not self._teams[0][lane.model].has_urgent_batches
        self._queue.put(caller, lane._replace(urgent=False) if shares_a_batch else lane, ticket)

    def check(self) -> None:
        now = time.monotonic()
        if any(now - (worker.turn_started or now) > STALL_SECONDS for worker in self._workers):
            self._owner.fail()

    def close(self, patience: float) -> None:
        self._queue.close()
        for worker in self._workers:
            worker.join(timeout=patience)

    def _open_backends(self, plan: Plan) -> list[dict[str, Backend]]:
        """For each worker, by model."""
        bundles, threads, gpu_memory = plan
        if plan.is_for_cuda:
            rows = {card.number: plan_rows(bundles, card, gpu_memory) for card in cards.find()}
            return [{name: CudaBackend(one, *share) for name, one in bundles.items()} for share in rows.items()]
        return [{name: CpuBackend(one, threads, self._one_is_busy) for name, one in bundles.items()}] * threads

    def _one_is_busy(self) -> bool:
        return sum(worker.turn_started is not None for worker in self._workers) <= 1
