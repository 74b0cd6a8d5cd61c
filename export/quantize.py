"""int8 matrix products that are exact on every CPU and do not depend on a row's neighbours."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dragoman.export.graph import Graph, Operand, Value, ints
from dragoman.runtime import Array

MIDDLE = np.uint8(128)
"""Stands for 0 in a signed input, since the fast kernels take uint8."""


def quantize_columns(matrix: Array) -> tuple[Array, Array]:
    """[inputs, outputs] floats as int8, with a scale for each column.

    Without VNNI the kernel adds the products of rows 2k and 2k+1 in 16 bits, so their sum must fit in 8 bits too.
    """
    even = len(matrix) // 2 * 2
    pair_peaks = np.abs(matrix[0:even:2] + matrix[1:even:2]).max(axis=0)
    # Rounding can add 1 to a pair's 127, and 255 * 128 still fits.
    scales = np.maximum(np.maximum(np.abs(matrix).max(axis=0), pair_peaks), 1e-20) / 127
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


class Int8Matrix:
    """An [inputs, outputs] matrix in the weight file, and the ways to multiply by it."""

    def __init__(self, graph: Graph, name: str, matrix: Callable[[], Array]) -> None:
        quantized = cache(lambda: quantize_columns(matrix()))
        self._graph = graph
        self._weights = graph.weights.add(f"{name}.int8", lambda: quantized()[0])
        self._scales = graph.weights.add(f"{name}.scales", lambda: quantized()[1])

    def with_fixed_scale(self, x: Value, step: float, bias: Operand = None) -> Value:
        """`x @ matrix + bias`, with `x` rounded to multiples of `step`."""
        scale = np.float32(step)
        return self._multiply(self._graph.op("QuantizeLinear", x, scale, MIDDLE), scale, MIDDLE, bias)

    def with_row_scales(self, x: Value, middles: Value) -> Value:
        """`x @ matrix`. Each row has its own scale, so one user's text never changes another's.

        `middles` is `MIDDLE` for each row.
        """
        op = self._graph.op
        scales = op("Mul", op("ReduceMax", op("Abs", x), ints(-1)), np.float32(1 / 127))
        return self._multiply(self._round_rows(x, scales, middles), scales, MIDDLE)

    def after_relu(self, x: Value) -> Value:
        """As `with_row_scales`, for `relu(x)`. Rounding to unsigned values is the ReLU."""
        op = self._graph.op
        scales = op("Mul", op("Relu", op("ReduceMax", x, ints(-1))), np.float32(1 / 255))
        return self._multiply(self._round_rows(x, scales), scales, np.uint8(0))

    def _round_rows(self, x: Value, scales: Value, zeros: Value | None = None) -> Value:
        """A scale of 0 makes NaNs, which round to some integer and are then multiplied by that 0."""
        width = self._graph.weights.tensors[self._weights].dims[0]
        return self._graph.op("QuantizeLinear", x, scales, zeros, axis=-1, block_size=width)  # `axis=0` is slower.

    def _multiply(self, rounded: Value, scales: Operand, zero: np.uint8, bias: Operand = None) -> Value:
        """The operator applies the rows' scales last, even to a lone row, so a bias suits only a fixed scale."""
        operands = (rounded, self._weights, scales, self._scales, zero, None, bias)
        return self._graph.op("com.microsoft.MatMulIntegerToFloat", *operands)
