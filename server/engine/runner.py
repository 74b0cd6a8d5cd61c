"""What the engine asks of a device."""

from collections.abc import Sequence
from typing import Protocol

from dragoman.bundle import Bundle
from dragoman.runtime import Array
from dragoman.server.engine.search import Moves


class Runner(Protocol):
    """Runs the encoder and the decode step over one set of caches."""

    rows: int

    def load(self, sources: Sequence[list[int]], first_row: int) -> None:
        """Encodes the sources into consecutive rows."""

    def step(self, inputs: Array) -> Array:
        """From `Search.inputs` to candidates, which are valid until the next step."""

    def move(self, moves: Moves) -> None: ...

    def rest(self) -> None:
        """No row is in use, so memory may be given back."""


class Backend(Protocol):
    """One bundle on one device."""

    bundle: Bundle
    rows: int
    """A batch holds at most this many sentences."""
    has_urgent_batches: bool
    """Whether short requests get a batch of their own, whose steps are quicker."""
    group_tokens: int
    """How many tokens to encode at a time: enough to be efficient, and few enough to keep turns short."""
    pair_tokens: int
    """Likewise, to score or align."""

    def runner(self) -> Runner:
        """Called on the thread that will use it."""

    def has_room(self, pairs: Sequence[tuple[list[int], list[int]]]) -> bool:
        """Whether these can run together. One pair always can."""

    def run_pairs(self, graph: str, pairs: Sequence[tuple[list[int], list[int]]]) -> Array:
        """Runs a teacher-forced graph, which uses no caches."""
