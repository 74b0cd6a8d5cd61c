"""Beam search for many sentences at once. Greedy decoding is a beam of one.

Each live hypothesis has a row, and the rows in use are always the first ones. Each sentence has a slot. As in Marian, a
hypothesis that ends keeps its place in the beam, so the beam narrows until it is empty.
"""

from dataclasses import dataclass, field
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
TOKEN, POSITION, SOURCE_LENGTH = range(3)


class Moves(NamedTuple):
    """Rows whose caches must be copied. No row is both an origin and a destination."""

    origins: Array
    destinations: Array
    target_lengths: Array
    source_lengths: Array
    """0 where the destination holds that source already."""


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

    def add(self, number: int, job: Translate) -> None:
        """Starts a sentence in the next row."""
        row, slot = self.size, self._free_slots.pop()
        self.size, self.free_rows = row + 1, self.free_rows - job.beam_size
        self._sentences[slot] = _Sentence(number, job)
        self._inputs[row] = job.prompt[0], 0, len(job.source)
        self._tokens[row, : len(job.prompt)] = job.prompt
        self._log_probs[row], self._slots[row] = 0, slot
        self._places[slot], self._prompt_lengths[slot] = job.beam_size, len(job.prompt)
        self._max_lengths[slot], self._length_penalties[slot] = job.max_length, job.length_penalty
        self._margins[slot], self._best_merits[slot] = NO_MARGIN if job.keep_all else PRUNING_MARGIN, -np.inf

    def drop(self, numbers: list[int]) -> None:
        """These sentences leave at the next step."""
        self._places[[slot for slot, sentence in self._sentences.items() if sentence.number in numbers]] = 0

    def advance(self, candidates: Array) -> tuple[list[tuple[int, list[Hypothesis]]], Moves]:
        """Takes the step graph's output. Returns the finished sentences, and how the caches must follow the rows."""
        slots = self._slots[: self.size].copy()
        lengths = self.inputs[:, POSITION] + 2 - self._prompt_lengths[slots]  # with the token being chosen
        parents, tokens, log_probs = self._choose(candidates, slots, lengths)
        ending = (tokens == self._end_id) | (lengths >= self._max_lengths[slots])[parents]
        for index in np.flatnonzero(ending).tolist():
            self._end(int(parents[index]), int(tokens[index]), float(log_probs[index]))
        moves = self._seat(parents[~ending], tokens[~ending], log_probs[~ending])
        is_live = np.bincount(self._slots[: self.size], minlength=len(self._slots)) > 0
        return [self._release(slot) for slot in set(slots[~is_live[slots]].tolist())], moves

    def _choose(self, candidates: Array, slots: Array, lengths: Array) -> tuple[Array, Array, Array]:
        """Each sentence's best continuations: their rows, tokens and log-probabilities, sorted by slot."""
        width = max(self._places[slots].max(), 1)
        totals = self._log_probs[: self.size, None] + candidates[:, :width]
        ids = candidates[:, CANDIDATES : CANDIDATES + width].astype(np.int64)
        if (forced := np.flatnonzero(lengths < 1)).size:
            totals[forced], totals[forced, 0] = -np.inf, 0
            ids[forced, 0] = self._tokens[forced, self._inputs[forced, POSITION] + 1]

        # The bar is the best live hypothesis, or the best ended one as if it had kept its pace.
        bars = np.full(len(self._slots), -np.inf)
        bars[slots] = self._best_merits[slots] * np.maximum(lengths, 1) ** self._length_penalties[slots]
        np.fmax.at(bars, slots, totals[:, 0])
        parents, ranks = np.nonzero(totals >= (bars - self._margins)[slots, None])
        tokens, log_probs, owners = ids[parents, ranks], totals[parents, ranks], slots[parents]
        order = np.lexsort((tokens, -log_probs, owners))
        if width > 1:
            order = order[self._first_of_each_ending(parents[order], tokens[order])]
        order = order[_ranks_in_runs(owners[order]) < self._places[owners[order]]]
        return parents[order], tokens[order], log_probs[order]

    def _first_of_each_ending(self, parents: Array, tokens: Array) -> Array:
        """The indices, in order, of the continuations whose last tokens no earlier one of their sentence has."""
        recent = (self._inputs[parents, POSITION, None] - np.arange(MERGING_TOKENS - 1)).clip(min=0)
        slots = self._slots[parents]
        apart = np.where(self._margins[slots] == NO_MARGIN, parents, -1)
        endings = np.column_stack([slots, apart, tokens, self._tokens[parents[:, None], recent]])
        return np.sort(np.unique(endings.view(f"V{endings.strides[0]}"), return_index=True)[1])

    def _end(self, row: int, token: int, log_prob: float) -> None:
        slot = int(self._slots[row])
        sentence = self._sentences[slot]
        tokens = self._tokens[row, len(sentence.job.prompt) : self._inputs[row, POSITION] + 1].tolist()
        sentence.ended.append(Hypothesis([*tokens, token], log_prob, complete=token == self._end_id))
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
        if movers.size:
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
        self._tokens[destinations] = self._tokens[origins]
        self._inputs[destinations], self._slots[destinations] = self._inputs[origins], self._slots[origins]
        self.size = size
        self.inputs[:, POSITION] += 1
        self._inputs[rows, TOKEN], self._log_probs[rows] = tokens, log_probs
        self._tokens[rows, self._inputs[rows, POSITION]] = tokens
        moved = self._inputs[destinations]
        return Moves(origins, destinations, moved[:, POSITION], np.where(has_source, 0, moved[:, SOURCE_LENGTH]))

    def _release(self, slot: int) -> tuple[int, list[Hypothesis]]:
        sentence = self._sentences.pop(slot)
        self._free_slots.append(slot)
        self.free_rows += sentence.job.beam_size
        return sentence.number, sorted(sentence.ended, key=sentence.merit, reverse=True)


def _ranks_in_runs(values: Array) -> Array:
    """For sorted values, how many equal ones come before each."""
    return np.arange(len(values)) - np.searchsorted(values, values)
