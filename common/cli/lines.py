"""Runs a file through a translator line by line: in order, in bounded memory, and at once for a pipe that waits."""

import logging
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from queue import Queue
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

from tqdm import tqdm

from dragoman.errors import DragomanError, InvalidInputError
from dragoman.files import STANDARD_STREAM, read_lines

if TYPE_CHECKING:
    from dragoman import Translator

log = logging.getLogger(__name__)

T = TypeVar("T")
Result = Mapping[str, Any]
BATCH_LINES = 256


def count_lines(path: Path) -> int | None:
    """None for a pipe, which can be read only once."""
    if path == STANDARD_STREAM or (path.exists() and not path.is_file() and not path.is_dir()):
        return None
    return sum(1 for _ in read_lines(path))


@contextmanager
def open_output(path: Path | None, resume: bool, inputs: Sequence[Path]) -> Iterator[tuple[TextIO, int]]:
    """The stream, and the number of whole lines that an earlier run left in it."""
    if path is None or path == STANDARD_STREAM:
        if resume:
            raise InvalidInputError("--resume needs --output.")
        with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as stream:
            yield stream, 0
        return
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InvalidInputError(f"{path} is also the input. Choose another --output.")
    done = size = 0
    if resume and path.exists():
        with path.open("rb+") as file:
            for line in file:
                if line.endswith(b"\n"):
                    done, size = done + 1, size + len(line)
            file.truncate(size)
    with path.open("a" if resume else "w", encoding="utf-8", newline="") as stream:
        yield stream, done


def process(
    lines: Iterable[T],
    run: Callable[[list[T]], Coroutine[Any, Any, Sequence[Result]]],
    translator: "Translator",
    total: int | None,
    done: int = 0,
) -> Iterator[Sequence[Result]]:
    """The results, a batch at a time, from line `done` on. Warnings go to the log."""
    waiting, running = (
        Queue[tuple[T] | Exception | None](BATCH_LINES),
        Queue[Any](translator.engine.appetite // BATCH_LINES + 1),
    )

    def read() -> None:
        try:
            for line in islice(lines, done, None):
                waiting.put((line,))
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    def dispatch() -> None:
        while True:  # A batch is whatever has been read, so a lone line does not wait for company.
            entries = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
            if batch := [entry[0] for entry in entries if isinstance(entry, tuple)]:
                try:
                    running.put(translator.submit(run(batch)))
                except Exception as error:
                    return running.put(error)
            if not isinstance(entries[-1], tuple):
                return running.put(entries[-1])

    for stage in (read, dispatch):
        threading.Thread(target=stage, daemon=True).start()
    with tqdm(total=total, initial=done, unit=" lines", delay=1, leave=False, disable=None if total else True) as bar:
        number = done
        for future in iter(running.get, None):
            if isinstance(future, Exception):
                raise future
            try:
                results = future.result()
            except DragomanError as error:
                raise error if error.item is None else type(error)(f"line {number + error.item + 1}: {error}") from None
            for number, result in enumerate(results, number + 1):  # noqa: B020
                for warning in result["warnings"]:
                    log.warning("line %d: %s (%s)", number, warning["message"], warning["code"])
            bar.update(len(results))
            yield results
