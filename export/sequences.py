"""Attention over whole sequences, as `runtime.pack` lays them out."""

import numpy as np

from dragoman.export.graph import Value, ints
from dragoman.export.layers import HIDDEN, Layers
from dragoman.model.config import Side


class Sequences:
    """One side's inputs, and the moves between packed tokens and the padded grid."""

    def __init__(self, layers: Layers, name: str) -> None:
        self.layers, self.graph = layers, layers.graph
        self.tokens, self.positions, self._cells, self._columns = (
            self.graph.input(f"{name}_{part}", np.int64, [None]) for part in ("tokens", "positions", "cells", "columns")
        )
        self._grid = self.graph.input(f"{name}_grid", np.int64, [None, None])
        padding = self.graph.input(f"{name}_padding", np.float32, [None, 1, 1, None])
        self.mask = self.graph.op("Mul", padding, np.float32(HIDDEN))
        self._padding_bias = self.graph.cast(self.mask, layers.dtype)
        self.scores: dict[int, Value] = {}
        """By layer, if `run` was asked: cross-attention before its mask, as [sequences, heads, target, source]."""

    def run(self, side: Side, source: "tuple[Sequences, Value] | None" = None, with_scores: bool = False) -> Value:
        """The last states, [tokens, width]. The decoder takes the source and its states."""
        graph, bias = self.graph, self._self_bias(side)

        def attend(_: int, projections: Value) -> Value:
            query, key, value = graph.split(self._to_grid(projections), 3)
            return self._attention(query, key, value, bias)[0]

        if source is None:
            return self.layers.stack(side, self.tokens, self.positions, attend)
        sources, encoded = source
        # The operator does not broadcast a bias over queries.
        zeros = graph.op("Mul", graph.cast(self._columns, np.float32), np.float32(0))
        source_bias = graph.op("Add", sources._padding_bias, graph.reshape(graph.cast(zeros, self.layers.dtype), -1, 1))

        def attend_to_source(layer: int, query: Value) -> Value:
            key, value = graph.split(sources._to_grid(self.layers.memory(encoded, range(layer, layer + 1))), 2)
            mixed, self.scores[layer] = self._attention(self._to_grid(query), key, value, source_bias, with_scores)
            return mixed

        return self.layers.stack(side, self.tokens, self.positions, attend, attend_to_source)

    def _to_grid(self, packed: Value) -> Value:
        return self.graph.op("Gather", packed, self._grid)

    def _self_bias(self, side: Side) -> Value:
        """[sequences, heads or 1, columns, columns]"""
        graph, reach = self.graph, self.layers.config.max_length
        table = self.layers.floats(f"{side}.offsets", lambda: self.layers.offset_bias(side, np.arange(-reach, reach)))
        offsets = graph.op("Sub", graph.op("Add", self._columns, ints(reach)), graph.reshape(self._columns, -1, 1))
        return graph.op("Add", graph.op("Gather", table, offsets, axis=1), self._padding_bias)

    def _attention(
        self, query: Value, key: Value, value: Value, bias: Value, with_scores: bool = False
    ) -> tuple[Value, Value]:
        """The mixed values, packed again, and if asked the scores: the only stage that the CUDA kernel gives out."""
        graph, config = self.graph, self.layers.config
        settings = {"q_num_heads": config.heads, "kv_num_heads": config.heads, "scale": config.attention_scale}
        if with_scores:
            mixed, *unused, scores = graph.multi_op("Attention", 4, query, key, value, bias, **settings)
            graph.omit(*unused)
        else:
            mixed, scores = graph.op("Attention", query, key, value, bias, **settings), ""
        return graph.op("Gather", graph.reshape(mixed, -1, config.attention_width), self._cells), scores
