"""The jobs that a worker has in hand for one lane."""

from collections.abc import Callable
from typing import cast

import numpy as np

from dragoman.errors import EngineError
from dragoman.server.engine.jobs import Align, Pair, Results, Ticket, Translate
from dragoman.server.engine.runner import Backend, Runner
from dragoman.server.engine.search import Search


class DecodeBatch:
    """Sentences join between steps and leave when they are done."""

    def __init__(self, backend: Backend, runner: Runner, on_step: Callable[[int], None]) -> None:
        self._backend, self._runner, self._on_step = backend, runner, on_step
        self.clear()

    def clear(self) -> None:
        self.tickets: dict[int, Ticket] = {}
        bundle = self._backend.bundle
        self._search = Search(self._runner.rows, bundle.manifest.cache.capacity, bundle.tokenizer.vocabulary.end_id)

    @property
    def free_rows(self) -> int:
        """0 until a twelfth of the room is free, since the encoder is more efficient on several sentences."""
        rows, sentences = self._search.free_rows, self._backend.rows - len(self.tickets)
        has_room = rows >= self._runner.rows // 12 and sentences >= self._backend.rows // 12
        return min(rows, sentences) if has_room else 0

    def join(self, tickets: list[Ticket]) -> Results:
        self.tickets |= {ticket.number: ticket for ticket in tickets}
        self._runner.load([job.source for _, job in tickets], first_row=self._search.size)
        self._search.add(cast("list[tuple[int, Translate]]", tickets))
        return []

    def step(self, abandoned: list[int]) -> Results:
        if abandoned:
            self._search.drop(abandoned)
        self._on_step(self._search.size)
        done, moves = self._search.advance(self._runner.step(self._search.inputs))
        if len(moves.origins):
            self._runner.move(moves)
        for number, _ in done:
            del self.tickets[number]
        if not self.tickets:
            self._runner.rest()
        return [(number, found or EngineError("The model's output was not a number.")) for number, found in done]


def run_pairs(backend: Backend, tickets: list[Ticket]) -> Results:
    """Scoring and alignment are teacher-forced, so they are done in one pass."""
    jobs = [cast(Pair, job) for _, job in tickets]
    pairs = [(job.source, job.target) for job in jobs]
    if (half := len(pairs) // 2) and not backend.has_room(pairs):
        return run_pairs(backend, tickets[:half]) + run_pairs(backend, tickets[half:])
    if isinstance(jobs[0], Align):
        grids = backend.run_pairs("align", pairs).mean(axis=1)  # [pairs, target, source]
        results = [grid[: len(job.target) - 1, : len(job.source)] for job, grid in zip(jobs, grids, strict=True)]
    else:
        results = np.split(backend.run_pairs("score", pairs), np.cumsum([len(job.target) - 1 for job in jobs])[:-1])
    return [(ticket.number, result) for ticket, result in zip(tickets, results, strict=True)]
