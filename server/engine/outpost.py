"""The program that a `RemoteCrew` starts. Its standard input is a socket, and it ends when that closes."""

import logging
import os
import signal
import socket
from functools import partial

from dragoman import logs
from dragoman.server.concurrency import tune_interpreter
from dragoman.server.engine.crew import Crew, Plan
from dragoman.server.engine.pipe import Pipe


class Outpost(logging.Handler):
    """Stands in for the crew's `Owner`, and for the log."""

    def __init__(self, pipe: Pipe) -> None:
        super().__init__()
        self._pipe = pipe
        self.waited, self.stepped = partial(pipe.note, "waited"), partial(pipe.note, "stepped")
        self.finish, self.fail = partial(pipe.send, "finish"), partial(pipe.send, "fail")

    def open(self, plan: Plan) -> None:
        try:
            self._crew = Crew(plan, self)
            self.put, self.drop = self._crew.put, self._crew.drop
            self._pipe.send("started", self._crew.start())
        except Exception as error:
            self._pipe.send("refused", error)
        tune_interpreter()

    def check(self) -> None:
        self._crew.check()
        self._pipe.send("checked")

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send("logged", record.name, record.levelno, record.getMessage(), logs.fields_of(record))


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # systemd signals every process, and the server drains first.
        signal.signal(number, signal.SIG_IGN)
    pipe = Pipe(socket.socket(fileno=0))
    logging.getLogger().addHandler(outpost := Outpost(pipe))
    pipe.serve(outpost)
    os._exit(0)  # Workers may be in the middle of a step.


if __name__ == "__main__":
    main()
