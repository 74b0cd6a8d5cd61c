"""Beam search for many sentences at once. Greedy decoding is a beam of one.

Each live hypothesis has a row, and the rows in use are always the first ones. Each sentence has a slot. As in Marian, a
hypothesis that ends keeps its place in the beam, so the beam narrows until it is empty.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import NamedTuple

import numpy as np

from dragoman.bundle import CANDIDATES
from dragoman.runtime import Array
from dragoman.server.engine.jobs import Hypothesis, Translate

PRUNING_MARGIN = 1.25
"""A hypothesis this far below the best in log-probability is dropped."""
MERGING_TOKENS = 3
"""Hypotheses that end in this many of the same tokens will go on alike, so only the best of them is followed."""
NO_MARGIN = 1000.0  # Still drops banned tokens.
_HASH_BASE = 1_000_003  # Above any vocabulary's size.
TOKEN, POSITION, SOURCE_LENGTH = range(3)


class Moves(NamedTuple):
    """Rows whose caches must be copied. No row is both an origin and a destination."""

    origins: Array
    destinations: Array
    target_lengths: Array
    source_lengths: Array
    """0 where the destination holds that source already."""


NO_MOVES = Moves(*np.zeros((4, 0), np.intp))


@dataclass
class _Sentence:
    number: int
    job: Translate
    ended: list[Hypothesis] = field(default_factory=list)

    def merit(self, hypothesis: Hypothesis) -> tuple[bool, float]:
        return hypothesis.complete, hypothesis.log_prob / len(hypothesis.tokens) ** self.job.length_penalty


class Search:
    def __init__(self, rows: int, capacity: int, end_id: int) -> None:
        self.size = 0
        self.free_rows = rows
        """Each sentence reserves its whole beam, so none is ever pre-empted."""
        self._end_id = end_id
        self._sentences: dict[int, _Sentence] = {}
        self._free_slots = list(range(rows))
        self._plain_steps = 0  # ahead, in which every row is greedy, unforced and short of its limit
        # By row
        self._inputs = np.zeros((rows, 3), np.int64)
        self._tokens = np.zeros((rows, capacity + 1), np.int32)
        self._log_probs = np.zeros(rows)
        self._slots = np.zeros(rows, np.intp)
        # By slot
        self._places = np.zeros(rows, np.intp)  # left in the beam
        self._prompt_lengths = np.zeros(rows, np.intp)
        self._max_lengths = np.zeros(rows, np.intp)
        self._margins = np.zeros(rows)
        self._length_penalties = np.zeros(rows)
        self._best_merits = np.zeros(rows)  # of the hypotheses that have ended

    @property
    def inputs(self) -> Array:
        """[size, 3]: each row's last token, its position, and the length of its source."""
        return self._inputs[: self.size]

    def add(self, tickets: Sequence[tuple[int, Translate]]) -> None:
        """Starts sentences in the next rows."""
        jobs, slots = [job for _, job in tickets], np.array([self._free_slots.pop() for _ in tickets])
        self._sentences.update(zip(slots.tolist(), starmap(_Sentence, tickets), strict=True))
        rows = slice(self.size, self.size + len(jobs))
        self.size, self._plain_steps = rows.stop, 0
        self.free_rows -= sum(job.beam_size for job in jobs)
        self._inputs[rows] = [(job.prompt[0], 0, len(job.source)) for job in jobs]
        self._tokens[rows, 0], self._log_probs[rows], self._slots[rows] = self._inputs[rows, TOKEN], 0, slots
        self._places[slots] = [job.beam_size for job in jobs]
        self._prompt_lengths[slots] = [len(job.prompt) for job in jobs]
        self._max_lengths[slots] = [job.max_length for job in jobs]
        self._length_penalties[slots] = [job.length_penalty for job in jobs]
        self._margins[slots] = [NO_MARGIN if job.keep_all else PRUNING_MARGIN for job in jobs]
        self._best_merits[slots] = -np.inf

    def drop(self, numbers: list[int]) -> None:
        """These sentences leave at the next step."""
        self._places[[slot for slot, sentence in self._sentences.items() if sentence.number in numbers]] = 0
        self._plain_steps = 0

    def advance(self, candidates: Array) -> tuple[list[tuple[int, list[Hypothesis]]], Moves]:
        """Takes the step graph's output. Returns the finished sentences, and how the caches must follow the rows."""
        best, best_log_probs = candidates[:, CANDIDATES], candidates[:, 0]
        if self._plain_steps > 0 and self._end_id not in best.tolist() and best_log_probs.min() <= 0:  # NaN is not.
            self._plain_steps -= 1
            self._append(np.arange(self.size), best, self._log_probs[: self.size] + best_log_probs)
            return [], NO_MOVES

        slots = self._slots[: self.size].copy()
        lengths = self.inputs[:, POSITION] + 2 - self._prompt_lengths[slots]  # with the token being chosen
        steps_left = self._max_lengths[slots] - lengths
        is_greedy = self._is_greedy and lengths.min() > 0
        if is_greedy:
            parents = np.flatnonzero((best_log_probs <= 0) & (self._places[slots] > 0))
            tokens, log_probs = best[parents].astype(np.int64), self._log_probs[parents] + best_log_probs[parents]
        else:
            parents, tokens, log_probs = self._choose(candidates, slots, lengths)
        self._plain_steps = int(steps_left.min()) - 1 if is_greedy else 0

        ending = (tokens == self._end_id) | (steps_left[parents] <= 0)
        if ending.any():
            self._end(parents[ending], tokens[ending], log_probs[ending])
            parents, tokens, log_probs = parents[~ending], tokens[~ending], log_probs[~ending]
        moves = self._seat(parents, tokens, log_probs)
        is_live = np.bincount(self._slots[: self.size], minlength=len(self._slots)) > 0
        return [self._release(slot) for slot in set(slots[~is_live[slots]].tolist())], moves

    @property
    def _is_greedy(self) -> bool:
        return self.free_rows == len(self._free_slots)

    def _choose(self, candidates: Array, slots: Array, lengths: Array) -> tuple[Array, Array, Array]:
        """Each sentence's best continuations: their rows, tokens and log-probabilities, sorted by slot."""
        width = max(self._places[slots].max(), 1)
        totals = self._log_probs[: self.size, None] + candidates[:, :width]
        ids = candidates[:, CANDIDATES : CANDIDATES + width].astype(np.int64)
        for row in np.flatnonzero(lengths < 1).tolist():  # The prompt is forced.
            totals[row], totals[row, 0] = -np.inf, 0
            ids[row, 0] = self._sentences[slots[row]].job.prompt[self._inputs[row, POSITION] + 1]

        # The bar is the best live hypothesis, or the best ended one as if it had kept its pace.
        bars = np.full(len(self._slots), -np.inf)
        bars[slots] = self._best_merits[slots] * np.maximum(lengths, 1) ** self._length_penalties[slots]
        np.fmax.at(bars, slots, totals[:, 0])
        parents, ranks = np.nonzero(totals >= (bars - self._margins)[slots, None])
        tokens, log_probs, owners = ids[parents, ranks], totals[parents, ranks], slots[parents]
        order = np.lexsort((tokens, -log_probs, owners))
        order = order[self._first_of_each_ending(parents[order], tokens[order])]
        order = order[_ranks_in_runs(owners[order]) < self._places[owners[order]]]
        return parents[order], tokens[order], log_probs[order]

    def _first_of_each_ending(self, parents: Array, tokens: Array) -> Array:
        """The indices, in order, of the continuations whose last tokens no earlier one of their sentence has."""
        slots, positions = self._slots[parents], self._inputs[parents, POSITION]
        endings = np.where(self._margins[slots] == NO_MARGIN, -1 - parents, slots) * _HASH_BASE + tokens
        for back in range(MERGING_TOKENS - 1):
            endings = endings * _HASH_BASE + self._tokens[parents, np.maximum(positions - back, 0)]
        return np.sort(np.unique(endings, return_index=True)[1])

    def _end(self, rows: Array, tokens: Array, log_probs: Array) -> None:
        columns = (rows, self._slots[rows], self._inputs[rows, POSITION], tokens, log_probs)
        for row, slot, position, token, log_prob in zip(*(column.tolist() for column in columns), strict=True):
            sentence = self._sentences[slot]
            written = [*self._tokens[row, len(sentence.job.prompt) : position + 1].tolist(), token]
            sentence.ended.append(Hypothesis(written, log_prob, token == self._end_id))
            if sentence.job.beam_size > 1:
                self._places[slot] -= 1
                self._best_merits[slot] = max(self._best_merits[slot], sentence.merit(sentence.ended[-1])[1])

    def _seat(self, parents: Array, tokens: Array, log_probs: Array) -> Moves:
        """Gives each continuation a row: its parent's if it can, else one that held the same sentence, else any."""
        size, row_count = len(parents), len(self._slots)
        heirs = np.full(row_count, -1)
        heirs[parents] = np.arange(size)
        heirs = heirs[:size]  # by row: the continuation that stays in it
        vacant, rows = np.flatnonzero(heirs < 0), parents.copy()
        stays = np.zeros(size, bool)
        stays[heirs[heirs >= 0]] = True
        movers = np.flatnonzero(~stays)
        origins, has_source = parents[movers], np.zeros(len(movers), bool)
        if self._is_greedy:
            rows[movers] = vacant
        elif movers.size:
            # Pair a sentence's nth mover with its nth vacant row. Rows beyond the old size hold no sentence.
            former = np.where(vacant < self.size, self._slots[vacant], -1)
            order = np.argsort(former, kind="stable")
            wanted, offered = (run * row_count + _ranks_in_runs(run) for run in (self._slots[origins], former[order]))
            found = np.searchsorted(offered, wanted).clip(max=len(offered) - 1)
            has_source = offered[found] == wanted
            vacant = vacant[order]
            rows[movers[has_source]] = vacant[found[has_source]]
            rows[movers[~has_source]] = np.delete(vacant, found[has_source])

        destinations = rows[movers]
        longest = self.inputs[:, POSITION].max() + 1
        self._tokens[destinations, :longest] = self._tokens[origins, :longest]
        self._inputs[destinations], self._slots[destinations] = self._inputs[origins], self._slots[origins]
        self.size = size
        self._append(rows, tokens, log_probs)
        moved = self._inputs[destinations]
        return Moves(origins, destinations, moved[:, POSITION], np.where(has_source, 0, moved[:, SOURCE_LENGTH]))

    def _append(self, rows: Array, tokens: Array, log_probs: Array) -> None:
        self.inputs[:, POSITION] += 1
        self._inputs[rows, TOKEN], self._log_probs[rows] = tokens, log_probs
        self._tokens[rows, self._inputs[rows, POSITION]] = tokens

    def _release(self, slot: int) -> tuple[int, list[Hypothesis]]:
        sentence = self._sentences.pop(slot)
        self._free_slots.append(slot)
        self.free_rows += sentence.job.beam_size
        if len(sentence.ended) > 1:
            sentence.ended.sort(key=sentence.merit, reverse=True)
        return sentence.number, sentence.ended


def _ranks_in_runs(values: Array) -> Array:
    """For sorted values, how many equal ones come before each."""
    return np.arange(len(values)) - np.searchsorted(values, values)
