"""The one queue between callers and workers."""

import asyncio
import itertools
import threading
import time
from asyncio import Future
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from dragoman.errors import DragomanError, OverloadedError
from dragoman.server.engine.jobs import Job, Lane, Observer, Ticket, Translate

LARGEST_SHARE = 0.85
"""No caller is charged more of the queue than this, so the largest request fits and leaves room for others."""
MAX_PADDING = 4
"""Attention pads a group's jobs to the longest, which may make it this many times as large."""
QUIET_ROWS = 8
"""Up to this many rows in all, reading the weights is most of a step. They are then left to the first worker, which
reads them once and has the idle cores to itself."""


@dataclass(frozen=True, eq=False)
class Caller:
    """An admitted request. Callers take turns, however many jobs each has waiting."""

    tokens: int


class WorkQueue:
    def __init__(self, max_tokens: float, observer: Observer) -> None:
        self.max_tokens = max_tokens
        self.admitted_tokens = self.callers = 0
        self._observer = observer
        self._lock, self._rows = threading.RLock(), 0
        self._first_worker, self._other_workers = threading.Condition(self._lock), threading.Condition(self._lock)
        self._waiting: dict[Lane, OrderedDict[Caller, deque[tuple[Ticket, float]]]] = {}
        self._futures: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._closed: DragomanError | None = None

    # For callers

    @contextmanager
    def admit(self, tokens: int) -> Iterator[Caller]:
        """Holds room for a request of about this size, or refuses it at once."""
        caller = Caller(int(min(tokens, self.max_tokens * LARGEST_SHARE)))
        with self._lock:
            if self.admitted_tokens + caller.tokens > self.max_tokens:
                raise OverloadedError("The queue is full. Try again shortly.")
            self.admitted_tokens += caller.tokens
            self.callers += 1
        try:
            yield caller
        finally:
            with self._lock:
                self.admitted_tokens -= caller.tokens
                self.callers -= 1

    def submit(self, caller: Caller, lane: Lane, job: Job) -> Future[Any]:
        """From an event loop. Cancelling the future drops the job, whether it is waiting or running."""
        ticket, future = Ticket(next(self._numbers), job), asyncio.get_running_loop().create_future()
        rows = job.rows if isinstance(job, Translate) else QUIET_ROWS + 1  # A pair is bound by arithmetic.
        with self._lock:
            if self._closed:
                raise type(self._closed)(*self._closed.args)
            self._futures[ticket.number], self._rows = future, self._rows + rows
            line = self._waiting.setdefault(lane, OrderedDict()).setdefault(caller, deque())
            line.insert(0 if isinstance(job, Translate) and job.is_retry else len(line), (ticket, time.monotonic()))
            self._first_worker.notify()
            if not self.is_quiet:
                self._other_workers.notify()
        future.add_done_callback(lambda _: self._forget(ticket.number, rows))
        return future

    def _forget(self, number: int, rows: int) -> None:
        with self._lock:
            del self._futures[number]
            self._rows -= rows

    @property
    def jobs(self) -> int:
        """Waiting and running."""
        return len(self._futures)

    def close(self, reason: DragomanError) -> None:
        """Fails every job and stops the workers."""
        with self._lock:
            self._closed = self._closed or reason
            self._first_worker.notify_all()
            self._other_workers.notify_all()
        self.finish((number, reason) for number in list(self._futures))

    # For workers

    @property
    def is_quiet(self) -> bool:
        """Whether only the first worker should take jobs."""
        return self._rows <= QUIET_ROWS

    def lanes(self, running: Collection[Lane], is_first: bool) -> set[Lane]:
        """The lanes with work for a worker that has these running. It waits for some; none means stop."""
        with self._lock:
            while not self._closed:
                if lanes := {*running, *(self._waiting if is_first or not self.is_quiet else ())}:
                    return lanes
                (self._first_worker if is_first else self._other_workers).wait()
            return set()

    def take(self, lane: Lane, rows: int, tokens: int) -> list[Ticket]:
        """Jobs that fit in `rows`, from each caller in turn, until they make up `tokens`."""
        taken: list[Ticket] = []
        longest, cells = 0, MAX_PADDING * tokens
        with self._lock:
            callers = self._waiting.get(lane, OrderedDict())
            while callers and tokens > 0:
                caller, line = next(iter(callers.items()))
                ticket, since = line[0]
                if ticket.number in self._futures:
                    longest = max(longest, ticket.job.tokens)
                    if ticket.job.rows > rows or (taken and longest * (len(taken) + 1) > cells):
                        break
                    taken.append(ticket)
                    rows, tokens = rows - ticket.job.rows, tokens - ticket.job.tokens
                    self._observer.waited(lane.model, time.monotonic() - since)
                line.popleft()
                if line:
                    callers.move_to_end(caller)
                else:
                    del callers[caller]
            if not callers:
                self._waiting.pop(lane, None)
        return taken

    def abandoned(self, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if number not in self._futures]

    def finish(self, results: Iterable[tuple[int, Any]]) -> None:
        """Hands over results, or exceptions in their place."""
        by_loop = defaultdict(list)  # Waking a loop costs a system call, so each is woken once.
        for number, result in results:
            if future := self._futures.get(number):
                by_loop[future.get_loop()].append((future, result))
        for loop, outcomes in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, outcomes)


def _settle(outcomes: list[tuple[Future[Any], Any]]) -> None:
    for future, result in outcomes:
        if not future.done():  # Its caller may just have left.
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
