"""The output layer: from the decoder's last states to log-probabilities."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dragoman.bundle import CANDIDATES
from dragoman.export.graph import Value, ints
from dragoman.export.layers import HIDDEN, Layers
from dragoman.model.checkpoint import Checkpoint
from dragoman.runtime import Array

PART_WIDTH = 3072
"""The CPU scores the vocabulary in parts, so that their logits stay in the processor's cache."""


@dataclass(frozen=True)
class OutputLayer:
    """logits = states @ weight.T * scale + bias"""

    checkpoint: Checkpoint
    states: Array | None = None
    """A sample of last states, [count, width], for the int8 form."""

    @property
    def weight_name(self) -> str:
        return "embedding.weight" if self.checkpoint.config.tied_output else "output.weight"

    def centred_matrix(self) -> Array:
        """[width, vocab]. Softmax does not notice that the mean token is taken away, and rounding gains by it."""
        weight = self.checkpoint.weight(self.weight_name)
        return ((weight - weight.mean(axis=0)) * self.checkpoint.config.output_scale).T

    def bias(self, banned: bool) -> Array:
        config = self.checkpoint.config
        bias = self.checkpoint.weight("output_bias").copy() if config.output_bias else np.zeros(config.vocab_size, "f")
        if banned:
            bias[self.checkpoint.tokenizer.vocabulary.banned_ids] = HIDDEN
        return bias

    def candidates(self, layers: Layers, states: Value) -> tuple[Value, Value]:
        """From a step's states: the next tokens' log-probabilities and ids, each [rows, CANDIDATES], best first."""
        graph, parts = layers.graph, self._logits(layers, states, banned=True)
        logits = graph.reshape(graph.op("Concat", *parts, axis=-1) if len(parts) > 1 else parts[0], 0, -1)
        log_probs, ids = graph.multi_op("TopK", 2, graph.op("LogSoftmax", logits), ints(CANDIDATES))
        return log_probs, ids

    def log_probs(self, layers: Layers, states: Value, labels: Value) -> Value:
        """Of these [tokens, 1] labels, over the whole vocabulary."""
        graph, op, parts = layers.graph, layers.graph.op, _split_vocabulary(layers)
        pick, all_logits = partial(op, "GatherElements", axis=1), self._logits(layers, states, banned=False)
        if len(parts) == 1:
            return pick(op("LogSoftmax", *all_logits), labels)
        # P(token) = P(token | its part) * P(its part), and any one column of a part tells that part's weight.
        picked, width = [], ints(len(parts[0]))
        for part, logits in zip(parts, all_logits, strict=True):
            column = op("Min", op("Mod", labels, width), ints(len(part) - 1))
            # One node joins a part's two results, so the runtime is done with each part before it starts the next.
            picked.append(op("Concat", pick(logits, column), pick(op("LogSoftmax", logits), column), axis=1))
        sides = graph.split(graph.reshape(op("Concat", *picked, axis=1), 0, -1, 2), 2)
        logits, within_parts = (graph.reshape(side, 0, -1) for side in sides)  # [tokens, parts]
        of_parts = op("LogSoftmax", op("Sub", logits, within_parts))
        return pick(op("Add", within_parts, of_parts), op("Div", labels, width))

    def _logits(self, layers: Layers, states: Value, banned: bool) -> list[Value]:
        """In fp32, for each part of the vocabulary."""
        graph, matrix, bias = layers.graph, self.centred_matrix(), self.bias(banned)
        if layers.int8 and self.states is not None:
            # A few channels of the states are far larger than the rest: share their range with the weights.
            mean = self.states.mean(axis=0)
            balance = np.sqrt((self.states.std(axis=0) + 1e-6) / (matrix.std(axis=1) + 1e-6))
            states = graph.op("Div", graph.op("Sub", states, mean), balance)
            matrix, bias = matrix * balance[:, None], bias + mean @ matrix

        def of_part(part: range) -> Value:
            name, columns, offsets = f"output.{part.start}", matrix[:, part.start : part.stop], bias[part]
            if layers.dtype == np.float32:
                logits = layers.product("decoder", states, name, lambda: columns)
            else:  # 16-bit logits would tie, so this one product is in fp32.
                logits = graph.op("MatMul", graph.cast(states, np.float32), graph.weights.add(name, lambda: columns))
            if not offsets.any():
                return logits
            return graph.op("Add", logits, graph.weights.add(f"{name}.bias.{banned=}", lambda: offsets))

        return list(map(of_part, _split_vocabulary(layers)))


def _split_vocabulary(layers: Layers) -> list[range]:
    tokens = range(layers.config.vocab_size)
    width = PART_WIDTH if layers.device == "cpu" else len(tokens)
    return [tokens[start : start + width] for start in tokens[::width]]
