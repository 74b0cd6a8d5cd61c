"""The jobs that wait for a crew's workers."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable

from dragoman.server.engine.jobs import Lane, Owner, Results, Ticket, Translate

MAX_PADDING = 4
"""Attention pads a group's jobs to the longest, which may make it this many times as large."""
QUIET_ROWS = 8
"""Up to this many rows in all, reading the weights is most of a step. They are then left to the first worker, which
reads them once and has the idle cores to itself."""


class WorkQueue:
    def __init__(self, owner: Owner) -> None:
        self._owner, self._is_open = owner, True
        self._lock, self._rows = threading.RLock(), 0
        self._first_worker, self._other_workers = threading.Condition(self._lock), threading.Condition(self._lock)
        self._waiting: dict[Lane, OrderedDict[int, deque[tuple[Ticket, float]]]] = {}
        self._rows_by_job: dict[int, int] = {}  # Waiting and running.

    # For callers

    def put(self, caller: int, lane: Lane, ticket: Ticket) -> None:
        number, job = ticket
        rows = job.rows if isinstance(job, Translate) else QUIET_ROWS + 1  # A pair is bound by arithmetic.
        with self._lock:
            self._rows_by_job[number], self._rows = rows, self._rows + rows
            line = self._waiting.setdefault(lane, OrderedDict()).setdefault(caller, deque())
            line.insert(0 if isinstance(job, Translate) and job.is_retry else len(line), (ticket, time.monotonic()))
            self._first_worker.notify()
            if not self.is_quiet:
                self._other_workers.notify()

    def drop(self, number: int) -> None:
        with self._lock:
            self._rows -= self._rows_by_job.pop(number, 0)

    def close(self) -> None:
        """Stops the workers."""
        with self._lock:
            self._is_open = False
            self._first_worker.notify_all()
            self._other_workers.notify_all()

    # For workers

    @property
    def is_quiet(self) -> bool:
        """Whether only the first worker should take jobs."""
        return self._rows <= QUIET_ROWS

    def lanes(self, running: Collection[Lane], is_first: bool) -> set[Lane]:
        """The lanes with work for a worker that has these running. It waits for some; none means stop."""
        with self._lock:
            while self._is_open:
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
                if ticket.number in self._rows_by_job:
                    longest = max(longest, ticket.job.tokens)
                    if ticket.job.rows > rows or (taken and longest * (len(taken) + 1) > cells):
                        break
                    taken.append(ticket)
                    rows, tokens = rows - ticket.job.rows, tokens - ticket.job.tokens
                    self._owner.waited(lane.model, time.monotonic() - since)
                line.popleft()
                if line:
                    callers.move_to_end(caller)
                else:
                    del callers[caller]
            if not callers:
                self._waiting.pop(lane, None)
        return taken

    def abandoned(self, numbers: Iterable[int]) -> list[int]:
        return [number for number in numbers if number not in self._rows_by_job]

    def finish(self, results: Results) -> None:
        for number, _ in results:
            self.drop(number)
        if results:
            self._owner.finish(results)
