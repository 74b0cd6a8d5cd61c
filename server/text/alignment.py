"""From attention between tokens to links between words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.server.text.rendition import MIN_WEIGHT, Link
from dragoman.server.text.rewrite import overlap
from dragoman.server.text.sentences import WORD
from dragoman.tokenizer import Span

MIN_ALIGNED_WEIGHT = 0.2
"""A word that attends less than this to every word has no counterpart."""


class Attention(NamedTuple):
    weights: NDArray[np.float32]  # [target tokens, source tokens]
    source: list[Span]
    target: list[Span]
    """Each token's place in its text."""


def words(text: str, whole: Sequence[Span] = ()) -> list[Span]:
    """The places of the words and signs. Each span in `whole` counts as one."""
    loose = (match.span() for match in WORD.finditer(text))
    wholes = [span for span in whole if text[slice(*span)].strip()]
    return sorted([*wholes, *(word for word in loose if not any(overlap(word, span) for span in wholes))])


def link_words(attention: Attention, source: str, target: str, copies: Sequence[Link]) -> list[Link]:
    """A target word's weight on a source word: the mean over its own tokens of the sum over the other's."""
    read, written = words(source, [copy.source for copy in copies]), words(target, [copy.target for copy in copies])
    reading, writing = _membership(read, attention.source), _membership(written, attention.target)
    weights = (writing / np.maximum(writing.sum(axis=1, keepdims=True), 1)) @ attention.weights @ reading.T
    known = {copy.target for copy in copies}
    links = [
        Link(read[column], written[row], min(float(weights[row, column]), 1))
        for row, column in zip(*np.nonzero(weights >= MIN_WEIGHT), strict=True)
        if written[row] not in known
    ]
    return sorted([*links, *(copy for copy in copies if copy.target in written)], key=lambda link: link.target)


def _membership(words: list[Span], tokens: list[Span]) -> NDArray[np.float32]:
    """[words, tokens]"""
    outer, inner = np.array(words).reshape(-1, 1, 2), np.array(tokens).reshape(1, -1, 2)
    return ((outer[..., 0] < inner[..., 1]) & (inner[..., 0] < outer[..., 1])).astype(np.float32)


def strongest(links: Sequence[Link]) -> list[Link]:
    """The word alignment: for each target word its best link, unless that is weak."""
    best: dict[Span, Link] = {}
    for link in links:
        if link.weight >= MIN_ALIGNED_WEIGHT and link.weight > best.get(link.target, link._replace(weight=0)).weight:
            best[link.target] = link
    return list(best.values())
