"""The jobs that are under way: which crew has each, and the future that waits for it."""

import asyncio
import itertools
import threading
from asyncio import Future
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from dragoman.errors import DragomanError, EngineError
from dragoman.server.engine.jobs import Observer


class Entry(NamedTuple):
    number: int
    crew: int
    rows: int
    future: Future[Any]


class Ledger:
    """The `Owner` of every crew."""

    def __init__(self, crews: int, observer: Observer) -> None:
        self.waited, self.stepped = observer.waited, observer.stepped
        self.closed: DragomanError | None = None
        self._entries: dict[int, Entry] = {}
        self._loads = [0] * crews  # in rows
        self._lock, self._numbers = threading.RLock(), itertools.count()

    def __len__(self) -> int:
        return len(self._entries)

    def enter(self, rows: int) -> Entry:
        """From an event loop. The job is for the crew that has least to do."""
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            if self.closed:
                raise type(self.closed)(*self.closed.args)
            entry = Entry(next(self._numbers), self._loads.index(min(self._loads)), rows, future)
            self._entries[entry.number] = entry
            self._loads[entry.crew] += rows
        return entry

    def strike(self, number: int) -> Entry | None:
        """None if it was no longer under way."""
        with self._lock:
            if entry := self._entries.pop(number, None):
                self._loads[entry.crew] -= entry.rows
        return entry

    def finish(self, results: Iterable[tuple[int, Any]]) -> None:
        by_loop = defaultdict(list)  # Waking a loop costs a system call, so each is woken once.
        for number, result in results:
            if entry := self.strike(number):
                by_loop[entry.future.get_loop()].append((entry.future, result))
        for loop, outcomes in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, outcomes)

    def fail(self) -> None:
        self.close(EngineError("The engine has stopped."))

    def close(self, reason: DragomanError) -> None:
        """Fails every job, and all that come later."""
        with self._lock:
            self.closed = self.closed or reason
        self.finish((number, self.closed) for number in list(self._entries))


def _settle(outcomes: list[tuple[Future[Any], Any]]) -> None:
    for future, result in outcomes:
        if not future.done():  # Its caller may just have left.
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
