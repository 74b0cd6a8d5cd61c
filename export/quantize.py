"""int8 matrix products that are exact on every CPU and do not depend on a row's neighbours."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dragoman.export.graph import Graph, Operand, Value, ints
from dragoman.runtime import Array


def quantize_columns(matrix: Array) -> tuple[Array, Array]:
    """[inputs, outputs] floats as int8, with a scale for each column.

    Without VNNI the kernel adds the products of rows 2k and 2k+1 in 16 bits, so their sum must fit in 8 bits too.
    """
    even = len(matrix) // 2 * 2
    pair_peaks = np.abs(matrix[0:even:2] + matrix[1:even:2]).max(axis=0)
    # Rounding can add 1 to a pair's 127, and 255 * 128 still fits.
    scales = np.maximum(np.maximum(np.abs(matrix).max(axis=0), pair_peaks), 1e-20) / 127
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


def integer_product(
    graph: Graph, x: Value, step: float, zero: int, name: str, matrix: Callable[[], Array], bias: Operand = None
) -> Value:
    """`x @ matrix + bias`, with `x` rounded to multiples of `step` and stored as uint8 around `zero`."""
    quantized = cache(lambda: quantize_columns(matrix()))
    weight = graph.weights.add(f"{name}.int8", lambda: quantized()[0])
    scales = graph.weights.add(f"{name}.scales", lambda: quantized()[1])
    x = graph.op("QuantizeLinear", x, np.float32(step), np.uint8(zero))
    return graph.op(
        "com.microsoft.MatMulIntegerToFloat", x, weight, np.float32(step), scales, np.uint8(zero), None, bias
    )


def int8_product(graph: Graph, x: Value, name: str, matrix: Callable[[], Array], rectify: bool) -> Value:
    """`x @ matrix`, or `relu(x) @ matrix`. Each row has its own scale, so one user's text never changes another's."""
    if rectify:  # Rounding to unsigned values is the ReLU.
        peaks, step, zero = graph.op("Relu", graph.op("ReduceMax", x, ints(-1))), 1 / 255, 0
    else:
        peaks, step, zero = graph.op("ReduceMax", graph.op("Abs", x), ints(-1)), 1 / 127, 128
    # A peak of 0 makes NaNs, which round to some integer and are then multiplied by that 0.
    return graph.op("Mul", integer_product(graph, graph.op("Div", x, peaks), step, zero, name, matrix), peaks)
