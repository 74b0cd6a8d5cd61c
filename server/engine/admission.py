"""Bounds the work that has been accepted and not yet answered."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dragoman.errors import OverloadedError

LARGEST_SHARE = 0.85
"""No caller is charged more of the limit than this, so the largest request fits and leaves room for others."""


class Caller(NamedTuple):
    """An admitted request. Callers take turns, however many jobs each has waiting."""

    number: int
    tokens: int


class Admission:
    def __init__(self, max_tokens: float) -> None:
        self.max_tokens = max_tokens
        self.tokens = self.callers = 0
        self._lock, self._numbers = threading.RLock(), itertools.count()

    @contextmanager
    def admit(self, tokens: int) -> Iterator[Caller]:
        """Holds room for a request of about this size, or refuses it at once."""
        caller = Caller(next(self._numbers), int(min(tokens, self.max_tokens * LARGEST_SHARE)))
        with self._lock:
            if self.tokens + caller.tokens > self.max_tokens:
                raise OverloadedError("The queue is full. Try again shortly.")
            self.tokens += caller.tokens
            self.callers += 1
        try:
            yield caller
        finally:
            with self._lock:
                self.tokens -= caller.tokens
                self.callers -= 1
