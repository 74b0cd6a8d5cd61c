"""Learns what export needs to know about a model by letting it translate made-up text, so no corpus is needed."""

import tempfile
from dataclasses import dataclass
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np

from dragoman import runtime
from dragoman.bundle import CANDIDATES, WEIGHTS, CacheShape
from dragoman.export.graph import WeightFile
from dragoman.export.graphs import GraphWriter
from dragoman.export.output import OutputLayer
from dragoman.model.checkpoint import Checkpoint
from dragoman.runtime import Array
from dragoman.tokenizer import WORD_START, Prompt, Tokenizer

GREEDY_BATCHES, BATCH_SIZE = 2, 64
TEMPERATURE = 2.5
"""Further batches are sampled: greedy output mostly copies made-up text, and shows little of the target language."""
CAPACITY = 32
ALIGNMENT_HEADS = 4

Pair = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Calibration:
    states: Array
    """The decoder's last states, [count, width], sentence after sentence, with the greedy ones first."""
    cache_peaks: dict[str, Array]
    """By cache plane, the largest magnitude in each channel."""
    input_sizes: dict[tuple[str, ...], Array]
    """By the linear layers that share an input, the root mean square of each of its channels."""
    alignment_heads: list[tuple[int, int]]
    pairs: list[Pair]
    """Some of the sources, and the translations that the fp32 graphs gave them, as they go into the model."""
    log_probs: Array
    """What the fp32 graphs make of those translations' tokens, end to end."""


def calibrate(checkpoint: Checkpoint, cache: CacheShape, scratch: Path, threads: int, sampled: int) -> Calibration:
    """`sampled` is the number of batches to add to the greedy ones."""
    shape = cache.model_copy(update={"capacity": min(CAPACITY, cache.capacity)})
    heads = list(product(range(shape.layers), range(shape.heads)))
    random, tokenizer = np.random.default_rng(0), checkpoint.tokenizer
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        with (folder / WEIGHTS).open("wb") as file:
            writer, output = GraphWriter(checkpoint, "cpu", "fp32", shape, WeightFile(file)), OutputLayer(checkpoint)
            writer.encoder()
            writer.step(output, with_states=True)
            writer.score(output)
            writer.align(heads)
            probed = writer.probe()
        decoder = _Decoder(folder, shape, threads, tokenizer.vocabulary.end_id)
        pairs: list[Pair] = []
        for temperature in [0.0] * GREEDY_BATCHES + [TEMPERATURE] * sampled:
            pairs += decoder.translate(_make_up_sources(tokenizer, shape.capacity, random), temperature)
        states, peaks = np.concatenate(decoder.states), decoder.peaks
        del decoder

        def read(graph: str, count: int) -> list[Array]:
            session = runtime.open_on_cpu(folder / f"{graph}.onnx", threads)
            return runtime.run(session, runtime.pack_pairs(pairs[:count]))

        (attention,), (log_probs,) = read("align", 128), read("score", 8)
        sizes = dict(zip(probed, map(np.sqrt, read("probe", 32)), strict=True))
    ranking = np.argsort(-_attention_to_copies(tokenizer, pairs[:128], attention), kind="stable")
    best_heads = sorted(heads[index] for index in ranking[:ALIGNMENT_HEADS])
    return Calibration(states, peaks, sizes, best_heads, pairs[:8], log_probs)


def _make_up_sources(
    tokenizer: Tokenizer, capacity: int, random: np.random.Generator
) -> list[tuple[Prompt, list[int]]]:
    """Pieces drawn by their SentencePiece scores, with a number in each, for a spread of the language pairs."""
    vocabulary, splitter = tokenizer.vocabulary, tokenizer.source.splitter
    pieces = [id_ for id_ in range(len(splitter)) if splitter.get_score(id_) < 0]
    scores = np.array([splitter.get_score(id_) for id_ in pieces])
    # A unigram model's scores are log-probabilities. BPE's are minus the rank, so Zipf's law stands in.
    odds = np.exp(scores) if scores.min() > -100 else 1 / (10 - scores)
    sources, targets = (
        islice(cycle(random.permutation(list(codes))), BATCH_SIZE) for codes in (vocabulary.sources, vocabulary.targets)
    )
    made_up = []
    for source, target in zip(sources, targets, strict=True):
        drawn = splitter.id_to_piece(random.choice(pieces, random.integers(4, 20), p=odds / odds.sum()).tolist())
        drawn.insert(random.integers(len(drawn)), f" {random.integers(2000)} ")
        prompt, ids = (
            tokenizer.prompt(source, target),
            tokenizer.source.encode("".join(drawn).replace(WORD_START, " ") + "."),
        )
        made_up.append((prompt, [*[*prompt.encoder, *ids][: capacity - 1], vocabulary.end_id]))
    return made_up


class _Decoder:
    """Decodes with the fp32 graphs, and notes the last states and the range of the caches."""

    def __init__(self, folder: Path, shape: CacheShape, threads: int, end_id: int) -> None:
        self._shape, self._end_id, self._random = shape, end_id, np.random.default_rng(0)
        self._encoder, self._step = (
            runtime.open_on_cpu(folder / f"{name}.onnx", threads) for name in ("encoder", "step")
        )
        self.states: list[Array] = []
        self.peaks: dict[str, Array] = {}

    def translate(self, sources: list[tuple[Prompt, list[int]]], temperature: float) -> list[Pair]:
        shape, count = self._shape, len(sources)
        planes = np.zeros((2, 2 * shape.layers, count, shape.heads, shape.capacity, shape.head_size), np.float32)
        feed = runtime.pack("source", [ids for _, ids in sources])
        memory = runtime.run(self._encoder, feed)[0][feed["source_grid"]]  # [count, columns, planes * heads * size]
        columns = memory.shape[1]
        planes[1, ..., :columns, :] = memory.reshape(count, columns, -1, shape.heads, shape.head_size).transpose(
            2, 0, 3, 1, 4
        )
        caches = dict(zip(shape.names("self") + shape.names("cross"), (*planes[0], *planes[1]), strict=True))

        rows = np.array([(0, 0, len(ids)) for _, ids in sources])
        candidates = np.empty((count, 2 * CANDIDATES), np.float32)
        width = next(node.shape[-1] for node in self._step.get_outputs() if node.name == "states")
        states = np.empty((shape.capacity, count, width), np.float32)
        targets = [list(prompt.decoder) for prompt, _ in sources]
        for position in range(shape.capacity - 1):
            rows[:, 0], rows[:, 1] = [target[position] for target in targets], position
            buffers = caches | {"rows": rows, "candidates": candidates, "states": states[position]}
            self._step.run_with_iobinding(runtime.bind(self._step, runtime.share(buffers)))
            log_probs, ids = np.split(candidates, 2, axis=1)
            ranks = (log_probs + temperature * self._random.gumbel(size=log_probs.shape)).argmax(axis=1)
            for target, token in zip(targets, ids[range(count), ranks], strict=True):
                if len(target) == position + 1:
                    target.append(int(token))

        for name, plane in caches.items():
            self.peaks[name] = np.maximum(np.abs(plane).max(axis=(0, 2)).ravel(), self.peaks.get(name, 0))
        targets = [
            target[: target.index(self._end_id, 1) + 1] if self._end_id in target[1:] else target for target in targets
        ]
        self.states += [states[: len(target) - 1, row] for row, target in enumerate(targets)]
        return [(ids, target) for (_, ids), target in zip(sources, targets, strict=True)]


def _attention_to_copies(tokenizer: Tokenizer, pairs: list[Pair], attention: Array) -> Array:
    """For each head, how much of its attention goes from a copied token to its original."""
    vocabulary, totals = tokenizer.vocabulary, np.zeros(attention.shape[1])
    for (source, target), weights in zip(pairs, attention, strict=True):
        read = [(vocabulary.source_pieces or vocabulary.pieces)[id_] for id_ in source[:-1]]
        written = [vocabulary.pieces[id_] for id_ in target[:-1]]
        for position, piece in enumerate(written):
            if read.count(piece) == written.count(piece) == 1:
                totals += weights[:, position, read.index(piece)]
    return totals
