"""The network as ONNX nodes, for every device and precision. It mirrors `model/network.py`.

States are [tokens, width]. How a token finds the others is left to the attention functions that the graphs pass in.
"""

from collections.abc import Callable
from functools import partial

import ml_dtypes
import numpy as np

from dragoman.bundle import Precision
from dragoman.export.graph import Graph, Value
from dragoman.export.quantize import int8_product
from dragoman.model import positions
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import Side
from dragoman.runtime import Array

FLOAT_TYPES = {"int8": np.float32, "fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
HIDDEN = -1e4
"""Added to a score to hide it. Two of them still fit in fp16."""

Attend = Callable[[int, Value], Value]
"""From a layer's number and its projections (query, key and value side by side, or the query alone) to mixed values."""


class Layers:
    def __init__(self, graph: Graph, checkpoint: Checkpoint, precision: Precision) -> None:
        self.graph, self.checkpoint, self.config = graph, checkpoint, checkpoint.config
        self.int8, self.dtype = precision == "int8", FLOAT_TYPES[precision]
        self.linear_inputs: dict[tuple[str, ...], Value] = {}
        """What each product reads, by the names of its layers."""

    def stack(
        self, side: Side, tokens: Value, places: Value, attend: Attend, attend_to_source: Attend | None = None
    ) -> Value:
        states = self._embed(side, tokens, places)
        for layer in range(self.config.layers(side)):
            sublayers = {"self_attention": partial(self._attention, partial(attend, layer), ("query", "key", "value"))}
            if attend_to_source:
                sublayers["cross_attention"] = partial(self._attention, partial(attend_to_source, layer), ("query",))
            sublayers["feed_forward"] = partial(self._feed_forward)
            for name, sublayer in sublayers.items():
                states = self._residual(f"{side}.layers.{layer}.{name}", sublayer, states)
        return self._norm(f"{side}.norm", states) if self.config.norm_first else states

    def memory(self, encoded: Value, layers: range) -> Value:
        """The keys and values that these decoder layers read from the source, side by side."""
        names = [f"decoder.layers.{layer}.cross_attention.{part}" for layer in layers for part in ("key", "value")]
        return self.linear(encoded, *names)

    def offset_bias(self, side: Side, offsets: Array) -> Array:
        """[heads or 1, *offsets.shape]: what self-attention adds for a key at each offset from its query."""
        bias = np.where((offsets > 0) & (side == "decoder"), HIDDEN, 0)[None]
        if self.config.positions == "relative":
            buckets = positions.relative_buckets(self.config, side, offsets)
            bias = bias + self.checkpoint.weight(f"{side}.relative_bias.weight").T[:, buckets]
        return bias

    def linear(self, x: Value, *names: str, rectify: bool = False) -> Value:
        """One product for all the named layers, whose outputs come side by side."""

        def joined(kind: str) -> Array:
            return np.concatenate([self.checkpoint.weight(f"{name}.{kind}") for name in names]).T

        label, self.linear_inputs[names] = "+".join(names), x
        y = self.product(x, label, partial(joined, "weight"), rectify)
        return (
            self.graph.op("Add", y, self.floats(f"{label}.bias", partial(joined, "bias"))) if self.config.biases else y
        )

    def product(self, x: Value, name: str, matrix: Callable[[], Array], rectify: bool = False) -> Value:
        if self.int8:
            return int8_product(self.graph, x, name, matrix, rectify)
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

    def _residual(self, name: str, sublayer: Callable[[str, Value], Value], states: Value) -> Value:
        if self.config.norm_first:
            return self.graph.op("Add", sublayer(name, self._norm(f"{name}_norm", states)), states)
        return self._norm(f"{name}_norm", self.graph.op("Add", sublayer(name, states), states))

    def _norm(self, name: str, x: Value) -> Value:
        weight, epsilon = self.floats(f"{name}.weight"), self.config.norm_epsilon
        if self.config.norm == "rms":
            return self.graph.op("RMSNormalization", x, weight, epsilon=epsilon)
        return self.graph.op("LayerNormalization", x, weight, self.floats(f"{name}.bias"), epsilon=epsilon)

    def _attention(self, attend: Callable[[Value], Value], parts: tuple[str, ...], name: str, x: Value) -> Value:
        return self.linear(attend(self.linear(x, *(f"{name}.{part}" for part in parts))), f"{name}.out")

    def _feed_forward(self, name: str, x: Value) -> Value:
        if self.config.gated:
            gate, up = self.graph.split(self.linear(x, f"{name}.gate", f"{name}.up"), 2)
            return self.linear(self.graph.op("Mul", self._activate(gate), up), f"{name}.down")
        hidden = self.linear(x, f"{name}.up")
        if self.config.activation == "relu":
            return self.linear(hidden, f"{name}.down", rectify=True)
        return self.linear(self._activate(hidden), f"{name}.down")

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
