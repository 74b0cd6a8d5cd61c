"""Position tables, shared by the PyTorch network and the exported graphs."""

import numpy as np
from numpy.typing import NDArray

from dragoman.model.config import ModelConfig, Side


def sinusoids(config: ModelConfig) -> NDArray[np.float32]:
    """[max_length, width]: sines in the first half of each row, cosines in the second."""
    half = config.width // 2
    first, steps = (2, half - 1) if config.fairseq_sinusoids else (0, half)
    angles = np.arange(first, first + config.max_length)[:, None] * 10_000.0 ** (-np.arange(half) / steps)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)


def relative_buckets(config: ModelConfig, side: Side, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """T5's bucket for each offset (key position minus query position): exact when near, logarithmic when far."""
    count = config.relative_buckets
    if side == "encoder":  # It looks both ways, with half of the buckets for each.
        count //= 2
        first, distances = (offsets > 0) * count, np.abs(offsets)
    else:
        first, distances = np.zeros_like(offsets), np.maximum(-offsets, 0)
    exact = count // 2
    far = np.log2(np.maximum(distances, exact) / exact) / np.log2(config.relative_max_distance / exact)
    far_buckets = np.minimum(exact + (far * (count - exact)).astype(np.int64), count - 1)
    return first + np.where(distances < exact, distances, far_buckets)
