"""Method calls between two of our own processes."""

import pickle
import socket
import threading
from collections import deque
from contextlib import suppress
from typing import Any


class Pipe:
    """Sending never waits for the other side, and calls that pile up travel together."""

    def __init__(self, end: socket.socket) -> None:
        with end:  # It stays open as long as its files do.
            self._incoming, self._outgoing = end.makefile("rb"), end.makefile("wb")
        self._calls: deque[tuple[str, tuple[Any, ...]]] = deque()
        self._is_due, self._is_open = threading.Event(), True
        threading.Thread(target=self._write, name="dragoman-pipe", daemon=True).start()

    def note(self, method: str, *arguments: Any) -> None:
        """A call that is not worth waking anyone for. It goes with the next that is."""
        self._calls.append((method, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        self._calls.append((method, arguments))
        self._is_due.set()

    def serve(self, target: object) -> None:
        """Makes the other side's calls on `target`, until that side is gone."""
        try:
            # It may die in the middle of a message, or with ours unread.
            with self._incoming, suppress(EOFError, pickle.UnpicklingError, ConnectionError):
                while True:
                    for method, arguments in pickle.load(self._incoming):
                        getattr(target, method)(*arguments)
        finally:
            self._is_open = False
            self._is_due.set()

    def _write(self) -> None:
        with suppress(OSError), self._outgoing:
            while self._is_open:
                self._is_due.wait()
                self._is_due.clear()
                pickle.dump([self._calls.popleft() for _ in range(len(self._calls))], self._outgoing)
                self._outgoing.flush()
