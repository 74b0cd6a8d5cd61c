"""A bundle's graphs. docs/models.md lists their inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dragoman.bundle import CacheShape, Device, Precision
from dragoman.export.caches import CpuAttention, CudaAttention, to_cache_type
from dragoman.export.graph import Graph, Value, WeightFile, ints
from dragoman.export.layers import Layers
from dragoman.export.output import OutputLayer
from dragoman.export.screening import Screen
from dragoman.export.sequences import Sequences
from dragoman.model.checkpoint import Checkpoint
from dragoman.runtime import IN_PLACE


@dataclass(frozen=True)
class GraphWriter:
    checkpoint: Checkpoint
    device: Device
    precision: Precision
    cache: CacheShape
    weights: WeightFile

    def encoder(self) -> None:
        """Sources to the keys and values that every decoder layer reads."""
        layers = self._start("encoder")
        memory = layers.memory(Sequences(layers, "source").run("encoder"), range(self.cache.layers))
        layers.graph.output("memory", to_cache_type(layers, memory))
        layers.graph.save()

    def step(self, output: OutputLayer | Screen, with_states: bool = False) -> None:
        """Each row's last token to its best next ones."""
        layers = self._start("step")
        graph = layers.graph
        rows = graph.input("rows", np.int64, [None, 3])
        # Each is [rows, 1]. The states keep that axis, which attention wants, and so need no reshaping in a layer.
        tokens, positions, source_lengths = graph.split(rows, 3)
        attention = CpuAttention if self.device == "cpu" else CudaAttention
        caches = attention(layers, self.cache, graph.reshape(positions, -1), graph.reshape(source_lengths, -1))
        states = layers.stack("decoder", tokens, positions, caches.attend, caches.attend_to_source)
        if with_states:
            graph.output("states", graph.reshape(states, 0, -1))
        log_probs, ids = output.candidates(layers, states)
        # One tensor, so that a GPU makes one copy. fp32 holds ids up to 16 million exactly.
        graph.output("candidates", graph.op("Concat", log_probs, graph.cast(ids, np.float32), axis=1))
        graph.save()

    def score(self, output: OutputLayer) -> None:
        """Pairs to the log-probability of each target token."""
        layers = self._start("score")
        graph = layers.graph
        states = self._read_pairs(layers)[-1]
        labels = graph.reshape(graph.input("labels", np.int64, [None]), -1, 1)
        graph.output("log_probs", graph.reshape(output.log_probs(layers, states, labels), -1))
        graph.save()

    def align(self, heads: Sequence[tuple[int, int]]) -> None:
        """Pairs to these heads' cross-attention, [pairs, heads, target, source]. Later layers are left out."""
        layers = self._start("align")
        graph, (sources, targets, _) = layers.graph, self._read_pairs(layers, with_scores=True)
        picked = [graph.op("Gather", targets.scores[layer], ints(head), axis=1) for layer, head in heads]
        scores = graph.cast(graph.op("Concat", *picked, axis=1), np.float32)
        graph.output("attention", graph.op("Softmax", graph.op("Add", scores, sources.mask)))
        graph.save()

    def probe(self) -> list[tuple[str, ...]]:
        """For calibration: pairs to the mean square of each channel that these groups of linear layers read."""
        layers = self._start("probe")
        graph = layers.graph
        self._read_pairs(layers)
        for names, x in layers.linear_inputs.items():
            graph.output(f"{names[0]}.input", graph.op("ReduceMean", graph.op("Mul", x, x), ints(0), keepdims=0))
        graph.save()
        return list(layers.linear_inputs)

    def copy(self) -> None:
        """Copies cells within a GPU's pool of caches, in every plane. It sees only bytes, so it suits any precision."""
        graph = Graph("copy", self.weights)
        pool, cells = graph.input("pool", np.int64, [None, None]), graph.input("cells", np.int64, [2, None, 1])
        strides = graph.input("strides", np.int64, [2, 1, None])
        # The cells lie in the host's memory, so they are split first, which reads them only once.
        sides = zip(graph.split(cells, 2, 0), graph.split(strides, 2, 0), strict=True)
        origins, destinations = (graph.op("Add", *side) for side in sides)
        copied = graph.op("Gather", pool, graph.reshape(origins, -1))
        graph.output(f"pool{IN_PLACE}copied", graph.op("ScatterND", pool, graph.reshape(destinations, -1, 1), copied))
        graph.save()

    def _start(self, name: str) -> Layers:
        return Layers(Graph(name, self.weights), self.checkpoint, self.device, self.precision)

    def _read_pairs(self, layers: Layers, with_scores: bool = False) -> tuple[Sequences, Sequences, Value]:
        sources, targets = Sequences(layers, "source"), Sequences(layers, "target")
        return sources, targets, targets.run("decoder", (sources, sources.run("encoder")), with_scores)
