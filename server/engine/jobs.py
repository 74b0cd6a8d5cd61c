"""The plain data that goes into the engine and comes out of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True, slots=True)
class Translate:
    """Its result is a list of hypotheses, best first."""

    source: list[int]
    prompt: tuple[int, ...]
    """The decoder's start token, and any that are forced after it."""
    max_length: int
    beam_size: int = 1
    length_penalty: float = 1.0
    """Hypotheses are ranked by log_prob / length ** length_penalty."""
    keep_all: bool = False
    """Follow `beam_size` hypotheses to their ends, even those that have no hope of winning."""
    is_retry: bool = False
    """It has waited once already, so it goes before its caller's other jobs."""

    @property
    def rows(self) -> int:
        return self.beam_size

    @property
    def tokens(self) -> int:
        return len(self.source)


@dataclass(frozen=True, slots=True)
class Pair:
    source: list[int]
    target: list[int]
    """From the start token to the end token."""
    rows = 1

    @property
    def tokens(self) -> int:
        return len(self.source) + len(self.target)


class Score(Pair):
    """Its result is the log-probability of each target token after the first."""


class Align(Pair):
    """Its result is [target tokens but the last, source tokens]: where each target token looks in the source."""


Job = Translate | Pair


class Hypothesis(NamedTuple):
    tokens: list[int]
    """Without the prompt, and with the end token if it came."""
    log_prob: float
    complete: bool
    """False if it ran into `max_length`."""


class Lane(NamedTuple):
    """Jobs that can share a batch."""

    model: str
    kind: type[Job]
    urgent: bool


class Ticket(NamedTuple):
    number: int
    job: Job


Results = list[tuple[int, Any]]
"""Each ticket's number with its result, or with an exception in its place."""


class Observer:
    """Hears the engine's statistics, on any thread."""

    def waited(self, model: str, seconds: float) -> None:
        """A job left the queue."""

    def stepped(self, model: str, rows: int) -> None:
        """A decode step ran."""

    def finished(self, model: str, source_tokens: int, target_tokens: int) -> None:
        """A job is done."""


class Owner(Protocol):
    """What a crew reports to, on any thread: an `Observer`'s statistics, results, and that it cannot go on."""

    def waited(self, model: str, seconds: float, /) -> None: ...

    def stepped(self, model: str, rows: int, /) -> None: ...

    def finish(self, results: Results, /) -> None: ...

    def fail(self) -> None: ...
