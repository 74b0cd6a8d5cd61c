"""A thread that takes jobs from the queue and runs them, one short turn at a time."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from dragoman.errors import EngineError
from dragoman.server.engine.batch import DecodeBatch, run_pairs
from dragoman.server.engine.jobs import Lane, Owner, Results, Score, Ticket, Translate
from dragoman.server.engine.queue import WorkQueue
from dragoman.server.engine.runner import Backend
from dragoman.server.engine.scheduler import Scheduler

log = logging.getLogger(__name__)


class Worker(threading.Thread):
    def __init__(self, queue: WorkQueue, backends: Mapping[str, Backend], owner: Owner, is_first: bool) -> None:
        super().__init__(name="dragoman-worker", daemon=True)
        self.turn_started: float | None = None
        """None while it has nothing to do."""
        self.ready = Future[None]()
        self._queue, self._backends, self._owner = queue, backends, owner
        self._scheduler, self._is_first = Scheduler(), is_first
        self._batches: dict[Lane, DecodeBatch] = {}

    def run(self) -> None:
        try:
            for model in self._backends:
                self._batch(Lane(model, Translate, urgent=False))
        except Exception as error:
            self.ready.set_exception(error)
            return
        self.ready.set_result(None)
        try:
            while lanes := self._queue.lanes(self._running, self._is_first):
                lane = self._scheduler.choose(lanes)
                self.turn_started = started = time.monotonic()
                results = self._decode(lane) if lane.kind is Translate else self._force(lane)
                self._scheduler.charge(lane, time.monotonic() - started)
                if not self._running:
                    self.turn_started = None
                self._queue.finish(results)
        except Exception:
            log.exception("A worker died")
        finally:
            self._queue.close()
            self._owner.fail()

    @property
    def _running(self) -> list[Lane]:
        return [lane for lane, batch in self._batches.items() if batch.tickets]

    def _batch(self, lane: Lane) -> DecodeBatch:
        if lane not in self._batches:
            backend = self._backends[lane.model]
            self._batches[lane] = DecodeBatch(backend, backend.runner(), partial(self._owner.stepped, lane.model))
        return self._batches[lane]

    def _decode(self, lane: Lane) -> Results:
        """Lets new sentences in if there is room, and otherwise takes a step."""
        backend, batch = self._backends[lane.model], self._batch(lane)

        def run_alone(ticket: Ticket) -> Results:
            results = batch.join([ticket])
            while batch.tickets:
                self.turn_started = time.monotonic()
                results = batch.step(self._queue.abandoned(batch.tickets))
            return results

        rows = batch.free_rows if self._is_first or not self._queue.is_quiet else 0
        try:
            if tickets := self._queue.take(lane, rows, backend.group_tokens):
                return batch.join(tickets)
            return batch.step(self._queue.abandoned(batch.tickets)) if batch.tickets else []
        except Exception:
            return self._isolate(backend, list(batch.tickets.values()), run_alone, batch.clear)

    def _force(self, lane: Lane) -> Results:
        backend = self._backends[lane.model]
        tickets = self._queue.take(lane, backend.pair_tokens // 2, backend.pair_tokens)
        try:
            return run_pairs(backend, tickets) if tickets else []
        except Exception:
            return self._isolate(backend, tickets, lambda ticket: run_pairs(backend, [ticket]))

    def _isolate(
        self,
        backend: Backend,
        tickets: list[Ticket],
        run_alone: Callable[[Ticket], Results],
        reset: Callable[[], None] = lambda: None,
    ) -> Results:
        """After a batch has failed, runs its jobs one by one, so that only the one at fault fails."""
        results: Results = []
        for ticket in tickets:
            reset()
            try:
                results += run_alone(ticket)
            except Exception:
                log.exception("A job failed")
                results.append((ticket.number, EngineError("The model failed on this text.")))
                run_pairs(backend, [Ticket(-1, Score([0], [0, 0]))])  # If even this fails, the device has.
        reset()
        return results
