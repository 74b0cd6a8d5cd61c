"""The output layer: from the decoder's last states to log-probabilities."""

from dataclasses import dataclass

import numpy as np

from dragoman.bundle import CANDIDATES
from dragoman.export.graph import Value, ints
from dragoman.export.layers import HIDDEN, Layers
from dragoman.model.checkpoint import Checkpoint
from dragoman.runtime import Array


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

    def log_probs(self, layers: Layers, states: Value, banned: bool) -> Value:
        """[tokens, vocab] in fp32."""
        graph, matrix, bias = layers.graph, self.centred_matrix(), self.bias(banned)
        if layers.int8 and self.states is not None:
            # A few channels of the states are far larger than the rest: share their range with the weights.
            mean = self.states.mean(axis=0)
            balance = np.sqrt((self.states.std(axis=0) + 1e-6) / (matrix.std(axis=1) + 1e-6))
            states = graph.op("Div", graph.op("Sub", states, mean), balance)
            matrix, bias = matrix * balance[:, None], bias + mean @ matrix
        if layers.dtype == np.float32:
            logits = layers.finish(layers.product("decoder", states, "output.matrix", lambda: matrix))
        else:  # 16-bit logits would tie, so this one product is in fp32.
            logits = graph.op(
                "MatMul", graph.cast(states, np.float32), graph.weights.add("output.matrix", lambda: matrix)
            )
        if bias.any():
            logits = graph.op("Add", logits, graph.weights.add(f"output.bias.{banned=}", lambda: bias))
        return graph.op("LogSoftmax", logits)

    def candidates(self, layers: Layers, states: Value) -> tuple[Value, Value]:
        """The best next tokens' log-probabilities and ids, each [rows, CANDIDATES], best first."""
        log_probs, ids = layers.graph.multi_op("TopK", 2, self.log_probs(layers, states, banned=True), ints(CANDIDATES))
        return log_probs, ids
