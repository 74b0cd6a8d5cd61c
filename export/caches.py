"""Attention over the decoder's caches: the main difference between the graphs for the CPU and for CUDA."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dragoman.bundle import CacheShape
from dragoman.export.graph import Operand, Value, ints
from dragoman.export.layers import Layers
from dragoman.runtime import IN_PLACE

_NEVER = np.float32(-1e30)
"""Added to the score of padding, which may hold anything."""


class Reach(NamedTuple):
    """What each row reads of a cache."""

    extent: Value
    """Lengths, as the attention operator wants them."""
    bias: Value | None
    length: Operand = None
    """Of the cache, where the operator asks for it."""


class CachedAttention(ABC):
    """For one step, in which each row adds one token to its own caches and reads them. States are [rows, 1, width]."""

    def __init__(self, layers: Layers, shape: CacheShape, positions: Value, source_lengths: Value) -> None:
        self.layers, self.graph, self.shape = layers, layers.graph, shape
        self._positions, bias = positions, None
        if layers.config.positions == "relative":
            steps = np.arange(shape.capacity)
            table = layers.floats(  # [position, heads, 1, capacity]
                "decoder.step_offsets",
                lambda: layers.offset_bias("decoder", steps - steps[:, None]).transpose(1, 0, 2)[:, :, None],
            )
            bias = self.graph.op("Gather", table, positions)
        self._own = self._reach("self", self.graph.op("Add", positions, ints(1)), bias)
        self._source = self._reach("cross", source_lengths, None)

    def attend(self, layer: int, projections: Value) -> Value:
        graph = self.graph
        query, *fresh = graph.split(projections, 3)
        caches = []
        for name, entry in zip(self._inputs("self", layer), fresh, strict=True):
            written = graph.op("TensorScatter", name, self._entry(entry), self._positions)
            caches.append(graph.output(f"{name}{IN_PLACE}written", written))
        return self._read(query, caches, self._own)

    def attend_to_source(self, layer: int, query: Value) -> Value:
        return self._read(query, self._inputs("cross", layer), self._source)

    def _inputs(self, kind: str, layer: int) -> list[Value]:
        dtype = np.int8 if self.layers.int8 else self.layers.dtype
        return [self.graph.input(f"{kind}_{part}.{layer}", dtype, self._plane_shape()) for part in ("key", "value")]

    @abstractmethod
    def _plane_shape(self) -> list[int | None]: ...

    @abstractmethod
    def _reach(self, kind: str, lengths: Value, bias: Value | None) -> Reach: ...

    @abstractmethod
    def _entry(self, projection: Value) -> Value:
        """A [rows, 1, attention width] key or value, as the cache holds it."""

    @abstractmethod
    def _read(self, query: Value, caches: list[Value], reach: Reach) -> Value: ...


class CpuAttention(CachedAttention):
    """GroupQueryAttention reads int8 and only the filled positions. It could append too, but 10 times slower."""

    def __init__(self, layers: Layers, shape: CacheShape, positions: Value, source_lengths: Value) -> None:
        super().__init__(layers, shape, positions, source_lengths)
        rows = self.graph.reshape(self.graph.cast(positions, np.float32), -1, 1, 1)
        self._nothing = self.graph.op("Tile", rows, ints(1, 0, layers.config.attention_width))  # [rows, 0, width]

    def _plane_shape(self) -> list[int | None]:
        return [None, self.shape.heads, None if self.layers.int8 else self.shape.capacity, self.shape.head_size]

    def _reach(self, kind: str, lengths: Value, bias: Value | None) -> Reach:
        """In int8 a row is read with its padding, which is quicker, unless that is most of it. The result is the same.

        Padding in fp32 could hold an earlier sentence's NaN.
        """
        graph, op = self.graph, self.graph.op
        length = op("Shape", self._inputs(kind, 0)[0], start=2, end=3)
        if self.layers.int8:
            steps = op("Slice", np.arange(self.shape.capacity), ints(0), length)
            is_padding = op("GreaterOrEqual", steps, graph.reshape(lengths, -1, 1, 1, 1))  # [rows, 1, 1, length]
            mask = op("Mul", graph.cast(is_padding, np.float32), _NEVER)
            bias = op("Add", op("Slice", bias, ints(0), length, ints(3)), mask) if bias else mask
            worth_reading = op("Add", op("Mul", lengths, ints(3)), ints(16))
            lengths = op("Where", op("Less", worth_reading, length), lengths, length)
        return Reach(graph.cast(op("Sub", lengths, ints(1)), np.int32), bias, graph.cast(length, np.int32))

    def _entry(self, projection: Value) -> Value:
        return self.graph.reshape(to_cache_type(self.layers, projection), 0, self.shape.heads, 1, -1)

    def _read(self, query: Value, caches: list[Value], reach: Reach) -> Value:
        graph, heads, int8 = self.graph, self.shape.heads, self.layers.int8
        scale = np.ones(1, np.float32) if int8 else None
        operands: list[Operand] = [query, self._nothing, self._nothing, *caches, reach.extent, reach.length]
        mixed, *presents = graph.multi_op(
            "com.microsoft.GroupQueryAttention",
            3,
            *operands,
            *(None, None, None, reach.bias, None, scale, scale),
            num_heads=heads,
            kv_num_heads=heads,
            causal=0,
            scale=self.layers.config.attention_scale,
            **({"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8} if int8 else {}),
        )
        for cache, present in zip(caches, presents, strict=True):  # Unless they share its buffer, the cache is copied.
            graph.output(f"{cache.partition(IN_PLACE)[0]}{IN_PLACE}read", present)
        return mixed


class CudaAttention(CachedAttention):
    """Attention-24 takes T5's bias and every float type on CUDA, and skips the unfilled positions."""

    def _plane_shape(self) -> list[int | None]:
        return [None, self.shape.capacity, self.layers.config.attention_width]

    def _reach(self, kind: str, lengths: Value, bias: Value | None) -> Reach:
        return Reach(lengths, bias)

    def _entry(self, projection: Value) -> Value:
        return projection

    def _read(self, query: Value, caches: list[Value], reach: Reach) -> Value:
        heads, scale = self.shape.heads, self.layers.config.attention_scale
        operands = (query, *caches, reach.bias, None, None, reach.extent)
        return self.graph.op("Attention", *operands, q_num_heads=heads, kv_num_heads=heads, scale=scale)


def to_cache_type(layers: Layers, value: Value) -> Value:
    """In int8 the weights were rescaled so that keys and values need only be rounded."""
    return layers.graph.op("QuantizeLinear", value, np.float32(1), np.int8(0)) if layers.int8 else value
