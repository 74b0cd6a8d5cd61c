"""Reading users' text files, and writing folders that are either whole or absent."""

import gzip
import hashlib
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

from dragoman.errors import InvalidInputError, SetupError

STANDARD_STREAM = Path("-")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens UTF-8 text with its line endings intact. Only a line feed ends a line."""
    try:
        if path.suffix == ".gz":
            with gzip.open(path, "rt", encoding="utf-8-sig", newline="\n") as file:
                yield file
        else:
            piped = path == STANDARD_STREAM
            source = sys.stdin.fileno() if piped else path
            with open(source, encoding="utf-8-sig", newline="\n", closefd=not piped) as file:
                yield file
    except UnicodeDecodeError:
        name = "The input" if path == STANDARD_STREAM else path
        raise InvalidInputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InvalidInputError(f"{path} is not a whole gzip file. Copy it again.") from None


def read_lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for line in file:
            yield line.removesuffix("\n").removesuffix("\r")


def read_parallel(one: Path, other: Path) -> Iterator[tuple[str, str]]:
    """Two files that match line for line. Blank lines at the end of only one do no harm."""
    pairs, shared = enumerate(zip_longest(read_lines(one), read_lines(other)), 1), 0
    for number, (left, right) in pairs:
        if left is not None and right is not None:
            shared = number
            yield left, right
        elif (left or right or "").strip():
            longer = max((number for number, _ in pairs), default=number)
            counts = (shared, longer) if left is None else (longer, shared)
            raise InvalidInputError(f"{one} has {counts[0]} lines and {other} has {counts[1]}. They must match.")


def checksum(path: Path, algorithm: Callable[[], Any] = hashlib.sha256) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


@contextmanager
def atomic_folder(destination: Path, marker: str) -> Iterator[Path]:
    """Yields a draft folder that becomes `destination` if the block succeeds.

    A folder that is already there is replaced only if it is empty or holds `marker`, which shows that we wrote it.
    """
    if destination.exists() and not (destination / marker).exists() and any(destination.iterdir()):
        raise SetupError(f"{destination} already holds other files. Choose a new or empty folder.")
    destination = destination.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{destination.name}.draft-", dir=destination.parent) as scratch:
        draft = Path(scratch) / "new"
        draft.mkdir()
        yield draft
        if destination.exists():
            destination.rename(Path(scratch) / "old")
        draft.rename(destination)


def remove_drafts(destination: Path) -> None:
    """Clears away what a killed `atomic_folder` left. The caller must be the only writer."""
    for draft in destination.parent.glob(f".{destination.name}.draft-*"):
        shutil.rmtree(draft)
