"""A crew in a process of its own, and so with a GIL of its own. `outpost.py` is the other end."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dragoman.bundle import WEIGHTS, Bundle
from dragoman.errors import SetupError
from dragoman.runtime import available_memory
from dragoman.server.engine import crew
from dragoman.server.engine.jobs import Owner
from dragoman.server.engine.pipe import Pipe

log = logging.getLogger(__name__)

PROGRAM = "dragoman.server.engine.outpost"
"""`multiprocessing` would run the caller's own script again."""
CHECK_SECONDS = 1
PROCESS_BYTES = 200_000_000
"""What a busy one takes besides its weights, which it packs twice."""


def most_processes(bundles: Iterable[Bundle]) -> int:
    """As many as fit in half of the memory, or 0 where this Python is within another program or on Windows."""
    if os.name != "posix" or "python" not in Path(sys.executable or "").name.lower():
        return 0
    weights = sum((bundle.folder / WEIGHTS).stat().st_size for bundle in bundles)
    return available_memory() // 2 // (PROCESS_BYTES + 2 * weights)


class RemoteCrew:
    """Used as a `Crew` is."""

    def __init__(self, plan: crew.Plan, owner: Owner) -> None:
        ours, theirs = socket.socketpair()
        folders = [
            str(entry) for entry in sys.path if Path(entry).is_absolute()
        ]  # The working folder may have changed.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", PROGRAM],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(folders)},
                process_group=0,  # Ctrl-C is for this process, which first lets accepted work finish.
            )
        self.pid, self._pipe, self._owner = self._process.pid, Pipe(ours), owner
        self._rows, self._is_closing = Future[int](), False
        self._asked, self._has_answered = time.monotonic(), True
        self.put, self.drop = partial(self._pipe.send, "put"), partial(self._pipe.send, "drop")
        self.waited, self.stepped, self.finish, self.fail = owner.waited, owner.stepped, owner.finish, owner.fail
        self.started, self.refused = self._rows.set_result, self._rows.set_exception
        bundles = {name: replace(bundle) for name, bundle in plan.bundles.items()}  # Without their open tokenizers.
        self._pipe.send("open", plan._replace(bundles=bundles))
        threading.Thread(target=self._listen, name="dragoman-pipe", daemon=True).start()

    def start(self) -> int:
        return self._rows.result()

    def check(self) -> None:
        """The crew checks its workers, and this that the crew still answers."""
        since = time.monotonic() - self._asked
        if self._has_answered and since > CHECK_SECONDS:
            self._asked, self._has_answered = time.monotonic(), False
            self._pipe.send("check")
        elif not self._has_answered and since > crew.STALL_SECONDS:
            self._owner.fail()

    def close(self, patience: float) -> None:
        """It holds nothing that is worth saving."""
        self._is_closing = True
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)

    def checked(self) -> None:
        self._has_answered = True

    def logged(self, name: str, level: int, message: str, fields: dict[str, Any]) -> None:
        logging.getLogger(name).log(level, "%s", message, extra={"fields": fields})

    def _listen(self) -> None:
        try:
            self._pipe.serve(self)
        except Exception:
            log.exception("A worker process's message could not be handled")
            self._process.kill()
        self._owner.fail()
        status = self._process.wait()
        hint = " If memory is short, lower --threads." if status == -signal.SIGKILL else ""
        message = f"A worker process ended with status {status}.{hint}"
        if not self._rows.done():
            self._rows.set_exception(SetupError(message))
        elif not self._is_closing:
            log.error(message)
