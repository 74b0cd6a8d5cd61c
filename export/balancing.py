"""Rescales a model's channels so that they lose less in int8. In exact arithmetic it stays the same model."""

from collections.abc import Mapping

import numpy as np

from dragoman.model.checkpoint import Checkpoint
from dragoman.runtime import Array

CACHE_HEADROOM = 1.1
"""Real text can exceed the sample's largest key or value."""
MIGRATION = 0.45
"""How much of a channel's size moves from the input to the weights: SmoothQuant's alpha (Xiao et al. 2023)."""


def fit_caches(checkpoint: Checkpoint, cache_peaks: Mapping[str, Array]) -> Checkpoint:
    """Keys and values come to fill the int8 range in every channel."""
    factors: dict[str, Array] = {}
    for plane, peaks in cache_peaks.items():
        kind, part, layer = plane.replace(".", "_").split("_")
        attention = f"decoder.layers.{layer}.{kind}_attention"
        steps = np.maximum(peaks, 1e-3 * peaks.max() + 1e-12) * CACHE_HEADROOM / 127
        factors |= {f"{attention}.{part}.weight": 1 / steps[:, None], f"{attention}.{part}.bias": 1 / steps}
        if part == "key":
            factors |= {f"{attention}.query.weight": steps[:, None], f"{attention}.query.bias": steps}
        else:
            factors[f"{attention}.out.weight"] = steps
    return checkpoint.rescaled(factors)


def smooth_inputs(checkpoint: Checkpoint, input_sizes: Mapping[tuple[str, ...], Array]) -> Checkpoint:
    """A norm's large channels shrink, and the weights that read them grow, unless the residual reads them too."""
    if not checkpoint.config.norm_first:
        return checkpoint
    readers: dict[str, tuple[list[str], Array]] = {}
    for names, sizes in input_sizes.items():
        sublayer, _, part = names[0].rpartition(".")
        if part not in ("out", "down"):
            norm = "encoder.norm" if part == "key" else f"{sublayer}_norm"
            readers.setdefault(norm, ([], sizes))[0].extend(names)
    factors: dict[str, Array] = {}
    for norm, (linears, sizes) in readers.items():
        weights = np.concatenate([checkpoint.weight(f"{name}.weight") for name in linears])  # [outputs, channels]
        shares = weights / (np.abs(weights).max(axis=1, keepdims=True) + 1e-20)  # of each output's int8 range
        usage = np.sqrt(np.square(shares).mean(axis=0)) + 1e-6
        scales = (sizes + 0.05 * np.sqrt(np.square(sizes).mean())) ** MIGRATION / usage ** (1 - MIGRATION)
        factors |= {f"{norm}.weight": 1 / scales, f"{norm}.bias": 1 / scales}
        factors |= {f"{name}.weight": scales for name in linears}
    return checkpoint.rescaled(factors)
