"""Moves inline tags to the words that theirs became, and keeps them well nested."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dragoman.server.text.alignment import words
from dragoman.server.text.passage import Passage, Tag
from dragoman.server.text.rendition import Rendition
from dragoman.tokenizer import Span

THRESHOLD = 0.6
"""A word belongs in an element if more than this share of its attention goes there."""
UNSURE = 0.25
"""Attention added to every word's total, so that a word which looks nowhere leans neither way."""


@dataclass
class _Node:
    """A pair of tags, or one alone."""

    opening: Tag
    closing: Tag | None = None
    children: "list[_Node]" = field(default_factory=list)


def place_tags(sentence: Passage, rendition: Rendition) -> list[tuple[int, Tag]]:
    """Every tag with its offset in the translation, in the order in which to write them."""
    if not sentence.tags:
        return []
    placer = _Placer(sentence, rendition)
    return list(placer.place(_nest(sentence.tags), (0, len(sentence.text)), (0, len(rendition.text))))


def _nest(tags: Sequence[Tag]) -> list[_Node]:
    present, path = set(tags), [_Node(tags[0])]
    for tag in tags:
        if len(path) > 1 and tag.partner is path[-1].opening:
            path.pop().closing = tag
        else:
            path[-1].children.append(node := _Node(tag))
            if tag.partner in present:
                path.append(node)
    return path[0].children


class _Placer:
    def __init__(self, sentence: Passage, rendition: Rendition) -> None:
        self._sentence, self._rendition = sentence, rendition
        places = words(rendition.text, [copy.target for copy in rendition.copies])
        self._starts, self._ends = np.array(places, int).reshape(-1, 2).T
        links = [link for link in rendition.links if places and link.target[0] < link.target[1]]
        self._sources = np.array([link.source for link in links], int).reshape(-1, 2)
        self._targets = np.searchsorted(self._ends, [link.target[0] for link in links], side="right").clip(
            max=len(places) - 1
        )
        self._weights = np.array([link.weight for link in links])
        self._totals = np.bincount(self._targets, self._weights, len(places))

    def place(self, nodes: list[_Node], source: Span, room: Span) -> Iterator[tuple[int, Tag]]:
        """Siblings get stretches of `room` that do not overlap."""
        position, chosen = self._sentence.position, dict[int, Span]()
        extents = [(position(node.opening), position(node.closing or node.opening)) for node in nodes]
        free = (self._starts >= room[0]) & (self._ends <= room[1])
        # Short elements choose first: a long one loses less by giving up a word.
        for index in sorted(range(len(nodes)), key=lambda index: extents[index][1] - extents[index][0]):
            found = extents[index][0] < extents[index][1] and self._stretch(extents[index], source, room, free)
            if found and not any(found[0] < other[1] and other[0] < found[1] for other in chosen.values()):
                chosen[index] = found
                free &= (self._ends <= found[0]) | (self._starts >= found[1])

        # Lone tags keep their order, since their partners may be in other sentences.
        stretches, least = list(chosen.values()), room[0]
        for index, (start, _) in enumerate(extents):
            if index not in chosen:
                at = min(max(self._point(start, source, room), least), room[1])
                least = next((end for begin, end in stretches if begin < at < end), at)
                chosen[index] = (least, least)

        for index in sorted(chosen, key=lambda index: (chosen[index], index)):
            node, (start, end) = nodes[index], chosen[index]
            yield start, node.opening
            if node.children:
                yield from self.place(node.children, extents[index], (start, end))
            if node.closing:
                yield end, node.closing

    def _stretch(self, extent: Span, parent: Span, room: Span, free: NDArray[np.bool_]) -> Span | None:
        """The run of free words that attends most to `extent`."""
        if extent == parent:
            return room
        if (start := self._in_copy(extent[0])) is not None and (end := self._in_copy(extent[1])) is not None:
            is_one_piece = self._rendition.text[start:end] == self._sentence.text[slice(*extent)]
            if is_one_piece and room[0] <= start < end <= room[1]:
                return start, end
        if not free.any():
            return None
        totals = np.concatenate([[0], np.cumsum(np.where(free, self._leanings(extent), -1e6))])
        lowest = np.minimum.accumulate(totals[:-1])
        last = int((totals[1:] - lowest).argmax())
        first = last - int(totals[last::-1].argmin())
        return int(self._starts[first]), int(self._ends[last])

    def _point(self, position: int, parent: Span, room: Span) -> int:
        """The gap that best parts the words which came from before `position` from the others."""
        if position <= parent[0] or position >= parent[1] or not len(self._starts):
            return room[position > parent[0]]
        if (exact := self._in_copy(position)) is not None:
            return exact
        count = int(np.concatenate([[0], np.cumsum(self._leanings((0, position)))]).argmax())
        clings_to_next = self._sentence.text[position - 1].isspace()
        if count == 0 or (clings_to_next and count < len(self._starts)):
            return int(self._starts[count])
        return int(self._ends[count - 1])

    def _leanings(self, extent: Span) -> NDArray[np.float64]:
        """For each word of the translation: above 0 if it came from `extent`."""
        starts, ends = self._sources.T
        shares = (np.minimum(ends, extent[1]) - np.maximum(starts, extent[0])).clip(min=0) / (ends - starts).clip(min=1)
        inside = np.bincount(self._targets, self._weights * shares, len(self._starts))
        return (inside - THRESHOLD * self._totals) / (self._totals + UNSURE) - 0.01

    def _in_copy(self, position: int) -> int | None:
        for (start, end), target, _ in self._rendition.copies:
            if start <= position <= end and end - start == target[1] - target[0]:
                return target[0] + position - start
        return None
