"""A cheaper output layer for decoding.

A low-rank approximation picks a shortlist of tokens, which are then scored exactly. The vocabulary is dealt into groups
and only each group's best token competes, which makes the shortlist cheap to find. The probability left to all other
tokens is estimated from their approximate scores, and from the exact ones at the bottom of the shortlist.
"""

from dataclasses import dataclass, replace

import numpy as np

from dragoman.bundle import CANDIDATES
from dragoman.export.graph import Value, ints
from dragoman.export.layers import HIDDEN, Layers
from dragoman.export.output import OutputLayer
from dragoman.export.quantize import Int8Matrix
from dragoman.runtime import Array

GROUP_SIZE = 8
SHORTLIST = 64
RANK_SHARES = (3 / 8, 1 / 2)
"""The ranks to try, as shares of the width. A higher one would save too little."""
MIN_VOCABULARY = 8000
DOUBT_BONUS = 4
"""A token gets this many standard deviations of its approximation's error, so that doubtful ones are rescored."""
STATE_RANGE = 10
"""Standard deviations of a projected state that fit in 8 bits."""
MAX_MISS_RATE = 0.003
MAX_SCORE_ERROR = 0.03


@dataclass(frozen=True)
class Screen:
    """approximate logits = (states - mean) @ projection @ matrix + bias"""

    output: OutputLayer
    mean: Array  # [width]
    projection: Array  # [width, rank]
    matrix: Array  # [rank, padded vocab]
    bias: Array  # [padded vocab]
    tail_weight: float = 0
    """The log of how many tokens each one at the bottom of the shortlist stands for."""

    @property
    def rank(self) -> int:
        return len(self.matrix)

    def candidates(self, layers: Layers, states: Value) -> tuple[Value, Value]:
        """As `OutputLayer.candidates`."""
        graph, op, output = layers.graph, layers.graph.op, self.output
        config, groups, states = layers.config, len(self.bias) // GROUP_SIZE, graph.reshape(states, 0, -1)
        projected = op(
            "MatMul", op("Sub", states, self.mean), layers.floats("screen.projection", lambda: self.projection)
        )
        bias = layers.floats("screen.bias", lambda: self.bias)
        rough = Int8Matrix(graph, "screen", lambda: self.matrix).with_fixed_scale(projected, STATE_RANGE / 127, bias)
        rough = graph.reshape(rough, 0, GROUP_SIZE, groups)
        peaks = op("ReduceMax", rough, ints(1), keepdims=0)  # [rows, groups]
        chosen = graph.multi_op("TopK", 2, peaks, ints(SHORTLIST), sorted=0)[1]  # [rows, SHORTLIST]
        members = op(
            "GatherElements", rough, op("Expand", graph.reshape(chosen, 0, 1, -1), ints(GROUP_SIZE, 1)), axis=2
        )
        ids = op("Add", op("Mul", op("ArgMax", members, axis=1, keepdims=0), ints(groups)), chosen)

        vectors = op("Gather", layers.floats(output.weight_name), ids)  # [rows, SHORTLIST, width]
        vectors_mean = output.checkpoint.weight(output.weight_name).mean(axis=0)[:, None]
        scaled = op("Mul", states, np.float32(config.output_scale))
        exact = graph.reshape(op("MatMul", vectors, graph.reshape(scaled, 0, -1, 1)), 0, -1)
        exact = op("Sub", exact, op("MatMul", scaled, vectors_mean))  # Centred, as the approximation is.
        if (exact_bias := output.bias(banned=True)).any():
            exact = op("Add", exact, op("Gather", layers.floats("screen.exact_bias", lambda: exact_bias), ids))

        ranked, order = graph.multi_op("TopK", 2, exact, ints(SHORTLIST))
        weighted = op("Add", ranked, np.float32(self.tail_weight) * (np.arange(SHORTLIST) >= CANDIDATES))
        normalized = op("LogSoftmax", op("ScatterElements", peaks, chosen, weighted, axis=1))
        places, order = (op("Slice", x, ints(0), ints(CANDIDATES), ints(1)) for x in (chosen, order))
        return op("GatherElements", normalized, places, axis=1), op("GatherElements", ids, order, axis=1)

    def tuned(self, states: Array, logits: Array) -> "Screen | None":
        """This screen with the normalizer corrected, or None if it is too rough on these states."""
        rough = ((states - self.mean) @ self.projection @ self.matrix + self.bias).reshape(len(states), GROUP_SIZE, -1)
        peaks = rough.max(axis=1)
        chosen = np.argpartition(-peaks, SHORTLIST, axis=1)[:, :SHORTLIST]
        ids = np.take_along_axis(rough, chosen[:, None], axis=2).argmax(axis=1) * peaks.shape[1] + chosen
        miss_rate = 1 - (ids == logits.argmax(axis=1)[:, None]).any(axis=1).mean()

        ranked = -np.sort(-np.take_along_axis(logits, ids, axis=1))
        np.put_along_axis(peaks, chosen, HIDDEN, axis=1)
        top, bottom, rest = map(_log_sum_exp, (ranked[:, :CANDIDATES], ranked[:, CANDIDATES:], peaks))
        weights, shifts = np.linspace(0, 4, 21, dtype="f"), np.linspace(-20, 5, 251, dtype="f")
        # [weights, shifts, states]
        estimates = np.logaddexp(np.logaddexp(top, bottom + weights[:, None, None]), rest + shifts[:, None])
        errors = np.abs(estimates - _log_sum_exp(logits)).mean(axis=2)
        if miss_rate > MAX_MISS_RATE or errors.min() > MAX_SCORE_ERROR:
            return None
        weight, shift = np.unravel_index(errors.argmin(), errors.shape)
        return replace(self, bias=self.bias + shifts[shift], tail_weight=float(weights[weight]))


def fit_screen(output: OutputLayer, states: Array, held_out: Array) -> Screen | None:
    """The screen of the lowest rank that is accurate on `held_out`, if there is one."""
    matrix, bias = output.centred_matrix(), output.bias(banned=True)
    width, vocab = matrix.shape
    if vocab < MIN_VOCABULARY or min(len(states), 4 * len(held_out)) < 4 * width:
        return None
    mean, covariance = states.mean(axis=0), np.cov(states.T)
    colouring = np.linalg.cholesky(0.95 * covariance + 0.05 * np.diag(np.diag(covariance) + 1e-9)).astype(np.float32)
    responses = colouring.T @ matrix  # [width, vocab]: how each logit moves with each direction of unit variance
    # Spend the rank on the tokens that are often in the running.
    runners_up = np.argpartition(-(states[::4] @ matrix + bias), SHORTLIST, axis=1)[:, :SHORTLIST]
    importance = np.sqrt(np.bincount(runners_up.ravel(), minlength=vocab) + 1, dtype=np.float32)
    directions = np.linalg.eigh((responses * importance) @ responses.T)[1][:, ::-1]
    responses, projection = directions.T @ responses, np.linalg.solve(colouring.T, directions)

    logits, padding = held_out @ matrix + bias, -vocab % GROUP_SIZE
    for share in RANK_SHARES:
        rank = round(width * share)
        doubt = np.linalg.norm(responses[rank:], axis=0)
        screen = Screen(
            output,
            mean,
            projection[:, :rank],
            np.pad(responses[:rank], ((0, 0), (0, padding))),
            np.pad(mean @ matrix + bias + DOUBT_BONUS * doubt, (0, padding), constant_values=HIDDEN),
        )
        if tuned := screen.tuned(held_out, logits):
            return tuned
    return None


def _log_sum_exp(values: Array) -> Array:
    peaks = values.max(axis=1)
    return peaks + np.log(np.exp(values - peaks[:, None]).sum(axis=1))
