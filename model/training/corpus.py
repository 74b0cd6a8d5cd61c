"""Parallel text: checked, tokenized, held in flat arrays and dealt into batches."""

import logging
import zlib
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dragoman.errors import InvalidInputError
from dragoman.files import read_parallel
from dragoman.tokenizer import Prompt, Tokenizer

log = logging.getLogger(__name__)

Ints = NDArray[np.int64]
PADDING = -1
MAX_LENGTH_RATIO = 3
LENGTH_SLACK = 5
"""Added to both lengths before they are compared, since short sentences differ more."""


def read_pairs(prefix: Path, source: str, target: str) -> Iterator[tuple[str, str]]:
    """The lines of PREFIX.source and PREFIX.target (or .gz), with their white space made plain."""
    for left, right in read_parallel(_find(prefix, source), _find(prefix, target)):
        yield " ".join(left.split()), " ".join(right.split())


def _find(prefix: Path, language: str) -> Path:
    names = {f"{prefix.name}.{language}{suffix}".lower() for suffix in ("", ".gz")}
    if found := sorted(path for path in prefix.parent.glob("*") if path.name.lower() in names):
        return found[0]
    raise InvalidInputError(f"{prefix}.{language} was not found. Give the path without the language's ending.")


class Sentences:
    """Token ids end to end, so that ten million lines are two objects."""

    def __init__(self) -> None:
        self._tokens, self._bounds = array("i"), array("q", [0])

    def append(self, ids: list[int]) -> None:
        self._tokens.extend(ids)
        self._bounds.append(len(self._tokens))

    @property
    def lengths(self) -> Ints:
        return np.diff(self._bounds)

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self._tokens)

    def padded(self, indices: Ints) -> Ints:
        """[sentences, longest]"""
        tokens, bounds = np.asarray(self._tokens), np.asarray(self._bounds)
        starts, ends = bounds[indices, None], bounds[indices + 1, None]
        places = starts + np.arange((ends - starts).max())
        return np.where(places < ends, tokens.take(places, mode="clip"), PADDING).astype(np.int64)


@dataclass(frozen=True)
class Corpus:
    sources: Sentences
    targets: Sentences
    """From the start token to the end token."""

    @classmethod
    def encode(
        cls,
        name: str,
        pairs: Iterator[tuple[str, str]],
        tokenizer: Tokenizer,
        prompt: Prompt,
        max_length: int,
        held_out: Collection[str] = (),
    ) -> "Corpus":
        """Leaves out and reports the pairs that would do harm, and reports sources that are also `held_out`."""
        corpus, end_id = cls(Sentences(), Sentences()), tokenizer.vocabulary.end_id
        left_out, leaked = Counter[str](), set()
        for source_text, target_text in pairs:
            source, target = tokenizer.source.encode(source_text), tokenizer.target.encode(target_text)
            shorter, longer = sorted((len(source), len(target)))
            if not shorter:
                left_out["empty"] += 1
            elif max(len(prompt.encoder) + len(source), len(prompt.decoder) + len(target)) >= max_length:
                left_out["overlong"] += 1
            elif longer + LENGTH_SLACK > MAX_LENGTH_RATIO * (shorter + LENGTH_SLACK):
                left_out["unequal in length"] += 1
            else:
                corpus.sources.append([*prompt.encoder, *source, end_id])
                corpus.targets.append([*prompt.decoder, *target, end_id])
                if source_text in held_out:
                    leaked.add(source_text)
        faults = ", ".join(f"{count} {fault}" for fault, count in sorted(left_out.items())) or "none"
        log.info("%s: %d pairs kept; left out: %s", name, len(corpus), faults)
        if leaked:
            log.warning("%d validation sentences also occur in training, which flatters the validation", len(leaked))
        if not len(corpus):
            raise InvalidInputError(f"{name} has no usable pair. Left out: {faults}.")
        return corpus

    def __len__(self) -> int:
        return len(self.sources.lengths)

    def batches(self, tokens: int, random: np.random.Generator) -> list[Ints]:
        """One epoch, in random order. A batch holds pairs of like length, so there is little padding."""
        sources, targets = self.sources.lengths, self.targets.lengths - 1
        widths = np.maximum(sources, targets)
        order = np.lexsort((random.random(len(widths)), widths))
        widths, batches, start = widths[order], [], 0
        while start < len(order):
            window = widths[start : start + max(tokens // widths[start], 1)]
            size = max(int((window * np.arange(1, len(window) + 1) <= tokens).sum()), 1)
            batches.append(order[start : start + size])
            start += size
        return [batches[index] for index in random.permutation(len(batches))]
