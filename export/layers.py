"""The network as ONNX nodes, for every device and precision. It mirrors `model/network.py`.

States are [tokens, width], or in a step [rows, 1, width]. How a token finds the others is left to the attention
functions that the graphs pass in.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import ml_dtypes
import numpy as np

from dragoman.bundle import Device, Precision
from dragoman.export.graph import Graph, Value, ints
from dragoman.export.quantize import MIDDLE, Int8Matrix
from dragoman.model import positions
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import Side
from dragoman.runtime import Array

FLOAT_TYPES = {"int8": np.float32, "fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
HIDDEN = -1e4
"""Added to a score to hide it. Two of them still fit in fp16."""

Attend = Callable[[int, Value], Value]
"""From a layer's number and its projections (query, key and value side by side, or the query alone) to mixed values."""
_QKV = ("query", "key", "value")


class Product(NamedTuple):
    """values + bias, left undone so that the next operator may absorb the sum."""

    values: Value
    bias: Value | None


class Layers:
    def __init__(self, graph: Graph, checkpoint: Checkpoint, device: Device, precision: Precision) -> None:
        self.graph, self.checkpoint, self.config = graph, checkpoint, checkpoint.config
        self.device, self.int8, self.dtype = device, precision == "int8", FLOAT_TYPES[precision]
        self.linear_inputs: dict[tuple[str, ...], Value] = {}
        """What each product reads, by the names of its layers."""
        self._middles: dict[Side, Value] = {}
        """For int8, once `stack` has met a side: `MIDDLE` for each of its tokens."""

    def stack(
        self, side: Side, tokens: Value, places: Value, attend: Attend, attend_to_source: Attend | None = None
    ) -> Value:
        op = self.graph.op
        self._middles[side] = op("Expand", MIDDLE, op("Shape", op("Unsqueeze", tokens, ints(-1))))
        sublayers: dict[str, Callable[[Side, str, Value], Product]] = {}
        for layer in range(self.config.layers(side)):
            name = f"{side}.layers.{layer}"
            sublayers[f"{name}.self_attention"] = partial(self._attention, partial(attend, layer), _QKV)
            if attend_to_source:
                reads_source = partial(self._attention, partial(attend_to_source, layer), _QKV[:1])
                sublayers[f"{name}.cross_attention"] = reads_source
            sublayers[f"{name}.feed_forward"] = self._feed_forward

        # Wherever the norm stands, one follows each residual sum: the sublayer's own, or the next one's.
        states = x = self._embed(side, tokens, places)
        norms = [f"{name}_norm" for name in sublayers]
        if self.config.norm_first:
            x, norms = self._norm(norms[0], states), [*norms[1:], f"{side}.norm"]
        for (name, sublayer), norm in zip(sublayers.items(), norms, strict=True):
            states, x = self._add_and_norm(norm, states, sublayer(side, name, x))
        return x

    def memory(self, encoded: Value, layers: range) -> Value:
        """The keys and values that these decoder layers read from the source, side by side."""
        names = [f"decoder.layers.{layer}.cross_attention.{part}" for layer in layers for part in ("key", "value")]
        return self._linear("encoder", encoded, *names)

    def offset_bias(self, side: Side, offsets: Array) -> Array:
        """[heads or 1, *offsets.shape]: what self-attention adds for a key at each offset from its query."""
        bias = np.where((offsets > 0) & (side == "decoder"), HIDDEN, 0)[None]
        if self.config.positions == "relative":
            buckets = positions.relative_buckets(self.config, side, offsets)
            bias = bias + self.checkpoint.weight(f"{side}.relative_bias.weight").T[:, buckets]
        return bias

    def product(self, side: Side, x: Value, name: str, matrix: Callable[[], Array], rectify: bool = False) -> Value:
        """`x @ matrix`, or `relu(x) @ matrix`, where `x` has a row for each of that side's tokens."""
        if self.int8:
            weights = Int8Matrix(self.graph, name, matrix)
            return weights.after_relu(x) if rectify else weights.with_row_scales(x, self._middles[side])
        return self.graph.op("MatMul", self.graph.op("Relu", x) if rectify else x, self.floats(name, matrix))

    def floats(self, name: str, make: Callable[[], Array] | None = None) -> Value:
        """A weight in the graph's floating-point type: the checkpoint's own, unless `make` computes it."""
        read = make or partial(self.checkpoint.weight, name)
        return self.graph.weights.add(name, lambda: read().astype(self.dtype, copy=False))

    def scalar(self, value: float) -> Array:
        return np.array(value, self.dtype)

    def _embed(self, side: Side, tokens: Value, places: Value) -> Value:
        config, op = self.config, self.graph.op
        table = "source_embedding" if side == "encoder" and config.source_vocab_size else "embedding"
        states = op("Gather", self.floats(f"{table}.weight"), tokens)
        if config.scale_embeddings:
            states = op("Mul", states, self.scalar(config.embedding_scale))
        if config.positions == "sinusoidal":
            return op(
                "Add", states, op("Gather", self.floats("sinusoids", partial(positions.sinusoids, config)), places)
            )
        if config.positions == "learned":
            return op("Add", states, op("Gather", self.floats(f"{side}.positions.weight"), places))
        return states

    def _weigh(self, side: Side, x: Value, *names: str, rectify: bool = False) -> Product:
        """One product for all the named layers, whose outputs come side by side."""

        def joined(kind: str) -> Array:
            return np.concatenate([self.checkpoint.weight(f"{name}.{kind}") for name in names]).T

        label, self.linear_inputs[names] = "+".join(names), x
        values = self.product(side, x, label, partial(joined, "weight"), rectify)
        return Product(values, self.floats(f"{label}.bias", partial(joined, "bias")) if self.config.biases else None)

    def _finish(self, product: Product) -> Value:
        return self.graph.op("Add", *product) if product.bias else product.values

    def _linear(self, side: Side, x: Value, *names: str) -> Value:
        return self._finish(self._weigh(side, x, *names))

    def _add_and_norm(self, name: str, states: Value, change: Product) -> tuple[Value, Value]:
        """The new states, and the next sublayer's input."""
        graph, config = self.graph, self.config
        if self.device == "cuda":  # A launch costs more than its arithmetic, and this is one for three.
            kind = "SkipSimplifiedLayerNormalization" if config.norm == "rms" else "SkipLayerNormalization"
            operands = (change.values, states, *self._norm_weights(name), change.bias)
            x, *unused, total = graph.multi_op(f"com.microsoft.{kind}", 4, *operands, epsilon=config.norm_epsilon)
            graph.omit(*unused, *([] if config.norm_first else [total]))
        else:
            total = graph.op("Add", self._finish(change), states)
            x = self._norm(name, total)
        return total if config.norm_first else x, x

    def _norm(self, name: str, x: Value) -> Value:
        kind = "RMSNormalization" if self.config.norm == "rms" else "LayerNormalization"
        return self.graph.op(kind, x, *self._norm_weights(name), epsilon=self.config.norm_epsilon)

    def _norm_weights(self, name: str) -> list[Value]:
        parts = ("weight",) if self.config.norm == "rms" else ("weight", "bias")
        return [self.floats(f"{name}.{part}") for part in parts]

    def _attention(
        self, attend: Callable[[Value], Value], parts: tuple[str, ...], side: Side, name: str, x: Value
    ) -> Product:
        return self._weigh(side, attend(self._linear(side, x, *(f"{name}.{part}" for part in parts))), f"{name}.out")

    def _feed_forward(self, side: Side, name: str, x: Value) -> Product:
        if self.config.gated:
            gate, up = self.graph.split(self._linear(side, x, f"{name}.gate", f"{name}.up"), 2)
            return self._weigh(side, self.graph.op("Mul", self._activate(gate), up), f"{name}.down")
        hidden, is_relu = self._linear(side, x, f"{name}.up"), self.config.activation == "relu"
        return self._weigh(side, hidden if is_relu else self._activate(hidden), f"{name}.down", rectify=is_relu)

    def _activate(self, x: Value) -> Value:
        match self.config.activation:
            case "relu":
                return self.graph.op("Relu", x)
            case "gelu":
                return self.graph.op("Gelu", x)
            case "gelu_tanh":
                return self.graph.op("com.microsoft.FastGelu", x)
            case "swish":
                return self.graph.op("com.microsoft.QuickGelu", x, alpha=1.0)
