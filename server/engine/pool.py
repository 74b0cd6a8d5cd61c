"""Where a model's caches lie on a GPU, and how many rows of them fit.

They share one pool of cells, a cell being one token's key or value in one layer:

    [own or source, plane, row, position] ... and then the encoder's latest output, [token, plane]

So one small graph, `copy`, both loads new sentences and moves rows.
"""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dragoman.bundle import CANDIDATES, WEIGHTS, Bundle
from dragoman.errors import SetupError
from dragoman.runtime import Array
from dragoman.server.engine.cards import Card

log = logging.getLogger(__name__)

STEP_ROWS = (1, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
"""A step is padded to one of these numbers of rows."""
COPY_CELLS = (128, 512, 2048)
"""A copy is padded to one of these, or made in parts."""
GROUP_TOKENS = 2048
ATTENTION_AREA = 512**2
"""Of the pairs that are scored or aligned at a time: their number, times the square of the longest side."""
SCRATCH_CELLS, SCRATCH_GRIDS, LIBRARY_BYTES = 200_000, 60, 400 << 20
"""Allowances for states and attention over whole sequences, and for what cuBLAS takes in a model's sessions."""
DEFAULT_SHARE, DEFAULT_BYTES = 0.5, 16 << 30
"""Of a card's free memory, unless a budget is given."""
MAX_POOL_WORDS = 2**31 - 1  # Gather counts in 32 bits.


def plan_rows(bundles: Mapping[str, Bundle], card: Card, gibibytes: float | None) -> int:
    """The most rows that every model can have within the budget."""
    budget = int(gibibytes * 2**30) if gibibytes else min(int(card.free_bytes * DEFAULT_SHARE), DEFAULT_BYTES)
    if budget > card.free_bytes:
        raise SetupError(f"--gpu-memory asks for {gibibytes} GiB, which is more than is free on {card}. Lower it.")
    if not card.has_bf16 and any(bundle.manifest.precision == "bf16" for bundle in bundles.values()):
        raise SetupError(f"bf16 needs compute capability 8.0, and found {card}. Export with --precision fp32.")

    def need(rows: int) -> int:
        return sum(Pool(bundle, rows).bytes_in_all for bundle in bundles.values())

    for rows in reversed(STEP_ROWS[STEP_ROWS.index(CANDIDATES) :]):
        if need(rows) <= budget and all(Pool(one, rows).fits_gather for one in bundles.values()):
            log.info("Each model gets %d rows on %s, in about %.1f GiB in all", rows, card, need(rows) / 2**30)
            return rows
    raise SetupError(
        f"The models need {need(CANDIDATES) / 2**30:.1f} GiB on {card}, and the budget is {budget / 2**30:.1f}. "
        "Raise --gpu-memory, or serve fewer."
    )


class Pool(NamedTuple):
    """Its layout, counted in cells."""

    bundle: Bundle
    rows: int

    @property
    def planes(self) -> int:
        return 2 * self.bundle.manifest.cache.layers

    @property
    def plane_cells(self) -> int:
        return self.rows * self.bundle.manifest.cache.capacity

    @property
    def staging(self) -> int:
        return 2 * self.planes * self.plane_cells

    @property
    def cells(self) -> int:
        return self.staging + (GROUP_TOKENS + self.bundle.manifest.cache.capacity) * self.planes

    def source_rows(self, rows: Array) -> Array:
        return rows + self.planes * self.rows

    def row_cells(self, rows: Array, lengths: Array) -> Array:
        """The first `lengths` cells of these rows, in their first plane."""
        return runs(rows * self.bundle.manifest.cache.capacity, lengths)

    @property
    def cell_bytes(self) -> int:
        manifest = self.bundle.manifest
        return manifest.cache.width * (4 if manifest.precision == "fp32" else 2)

    @property
    def fits_gather(self) -> bool:
        return self.cells * self.cell_bytes // 8 <= MAX_POOL_WORDS

    @property
    def scored_tokens(self) -> int:
        """The most target tokens to score at a time. Their logits are the largest scratch, so it follows the budget."""
        return max(self.rows * 5 // 2, self.bundle.manifest.cache.capacity)

    @property
    def bytes_in_all(self) -> int:
        """An estimate, which the tests hold to be on the safe side. Each session has its own copy of the weights."""
        manifest, weights = self.bundle.manifest, (self.bundle.folder / WEIGHTS).stat().st_size
        logits = 4 * len(self.bundle.tokenizer.vocabulary.pieces) * (3 * self.rows + 2 * self.scored_tokens)
        states = SCRATCH_CELLS + COPY_CELLS[-1] * self.planes
        attention = SCRATCH_GRIDS * ATTENTION_AREA * manifest.cache.heads * self.cell_bytes // manifest.cache.width
        return (self.cells + states) * self.cell_bytes + 3 * weights + logits + attention + LIBRARY_BYTES


def runs(starts: Array, lengths: Array) -> Array:
    """The numbers from each start on, as many as its length, end to end."""
    ends = lengths.cumsum()
    return np.repeat(starts - ends + lengths, lengths) + np.arange(ends[-1])
