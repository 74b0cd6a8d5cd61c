"""Changes to a string that keep track of where everything went."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from dragoman.tokenizer import Span


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Rewrite:
    def __init__(self, original: str, edits: Iterable[Edit]) -> None:
        """The edits must be in order and must not overlap."""
        self._before: list[Span] = []
        self.places: list[Span] = []
        """Of each edit, in the new text."""
        parts, done, growth = [], 0, 0
        for start, end, text in edits:
            parts += [original[done:start], text]
            self._before.append((start, end))
            self.places.append((start + growth, start + growth + len(text)))
            done, growth = end, growth + len(text) - (end - start)
        self.text = "".join([*parts, original[done:]])

    def forward(self, span: Span) -> Span:
        """A span grows to cover any edit that it cuts, and leaves out insertions at its ends."""
        return _carry(span, self._before, self.places)

    def backward(self, span: Span) -> Span:
        return _carry(span, self.places, self._before)


def _carry(span: Span, old: list[Span], new: list[Span]) -> Span:
    start, end = span
    if (index := bisect_right(old, start, key=lambda place: place[0]) - 1) >= 0:
        start = new[index][0] if start < old[index][1] else start - old[index][1] + new[index][1]
    if (index := bisect_left(old, end, key=lambda place: place[0]) - 1) >= 0:
        end = new[index][1] + max(end - old[index][1], 0)
    return start, max(start, end)


def overlap(one: Span, other: Span) -> int:
    return max(min(one[1], other[1]) - max(one[0], other[0]), 0)


def shift(span: Span, distance: int) -> Span:
    return span[0] + distance, span[1] + distance
