"""A translation of some text, with what ties it to that text."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, TypeVar

from dragoman.server.text.checks import Fault
from dragoman.server.text.rewrite import Edit, Rewrite, overlap, shift
from dragoman.tokenizer import Span

T = TypeVar("T")
MIN_WEIGHT = 0.02
"""Weaker links are dropped."""


class Link(NamedTuple):
    source: Span
    target: Span
    weight: float = 1.0

    def moved(self, source: int, target: int) -> "Link":
        return Link(shift(self.source, source), shift(self.target, target), self.weight)


class Cost(NamedTuple):
    """What the model read and wrote."""

    source_tokens: int = 0
    target_tokens: int = 0
    log_prob: float = 0.0

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        read, written, log_prob = 0, 0, 0.0
        for cost in costs:
            read, written, log_prob = read + cost.source_tokens, written + cost.target_tokens, log_prob + cost.log_prob
        return cls(read, written, log_prob)

    @property
    def score(self) -> float | None:
        return self.log_prob / self.target_tokens if self.target_tokens else None


@dataclass(frozen=True, slots=True)
class Rendition:
    text: str
    cost: Cost = field(default_factory=Cost)
    faults: frozenset[Fault] = frozenset()
    copies: Sequence[Link] = ()
    """Protected spans and glossary terms, in the translation's order."""
    links: Sequence[Link] = ()
    """How much each word of the translation attends to each word of the text, if that was asked for."""

    def edited(self, edits: Sequence[Edit]) -> "Rendition":
        if not edits:
            return self
        rewrite = Rewrite(self.text, edits)
        copies, links = (
            [link._replace(target=rewrite.forward(link.target)) for link in group]
            for group in (self.copies, self.links)
        )
        return replace(self, text=rewrite.text, copies=copies, links=links)


def stitch(text: str, parts: Sequence[tuple[Span, Rendition]]) -> Rendition:
    """`text` with these parts of it translated, and the rest copied."""
    rewrite = Rewrite(text, [Edit(*span, part.text) for span, part in parts])
    copies: list[Link] = []
    links: list[Link] = []
    for (span, part), place in zip(parts, rewrite.places, strict=True):
        copies += [link.moved(span[0], place[0]) for link in part.copies]
        links += [link.moved(span[0], place[0]) for link in part.links]
    faults = frozenset(fault for _, part in parts for fault in part.faults)
    return Rendition(rewrite.text, Cost.total(part.cost for _, part in parts), faults, copies, links)


def chain(first: Rendition, second: Rendition) -> Rendition:
    """A translation that went through a third language."""
    copies = [
        Link(copy.source, shift(copy.target, onward.target[0] - onward.source[0]))
        for onward in second.copies
        for copy in first.copies
        if onward.source[0] <= copy.target[0] and copy.target[1] <= onward.source[1]
    ]
    weights: defaultdict[tuple[Span, Span], float] = defaultdict(float)
    for link, onward in product(first.links, second.links):
        if overlap(link.target, onward.source):
            weights[link.source, onward.target] += link.weight * onward.weight
    links = [Link(*ends, min(weight, 1)) for ends, weight in weights.items() if weight >= MIN_WEIGHT]
    return Rendition(second.text, Cost.total([first.cost, second.cost]), first.faults | second.faults, copies, links)


def nth(options: Sequence[T], rank: int) -> T:
    """An alternative, or the best where there are too few."""
    return options[rank if rank < len(options) else 0]
