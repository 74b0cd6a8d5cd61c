"""Runs a bundle on a GPU. The caches never leave the card, and every decode step replays a captured CUDA graph.

All caches lie in one pool of cells, a cell being one token's key or value in one layer:

    [own or source, plane, row, position] ... and then the encoder's latest output, [token, plane]

So one small graph, `copy`, both loads new sentences and moves rows.
"""

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnxruntime import InferenceSession, IOBinding, OrtValue, RunOptions

from dragoman import runtime
from dragoman.bundle import CANDIDATES, WEIGHTS, Bundle
from dragoman.errors import SetupError
from dragoman.runtime import IN_PLACE, Array
from dragoman.server.engine.cards import Card
from dragoman.server.engine.search import Moves

log = logging.getLogger(__name__)

BUCKETS = (1, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
"""A step is padded to one of these numbers of rows."""
GROUP_TOKENS = 2048
DEFAULT_SHARE, DEFAULT_BYTES = 0.5, 16 << 30
"""Of a card's free memory, unless a budget is given."""
MAX_POOL_WORDS = 2**31 - 1  # Gather counts in 32 bits.
_ONNX_TYPES = {"fp32": 1, "fp16": 10, "bf16": 16}


def plan_rows(bundles: Mapping[str, Bundle], card: Card, gibibytes: float | None) -> int:
    """The most rows that every model can have within the budget."""
    budget = int(gibibytes * 2**30) if gibibytes else min(int(card.free_bytes * DEFAULT_SHARE), DEFAULT_BYTES)
    if budget > card.free_bytes:
        raise SetupError(f"--gpu-memory asks for {gibibytes} GiB, which is more than is free on {card}. Lower it.")
    if not card.has_bf16 and any(bundle.manifest.precision == "bf16" for bundle in bundles.values()):
        raise SetupError(f"bf16 needs compute capability 8.0, and found {card}. Export with --precision fp32.")

    def need(rows: int) -> int:
        return sum(_Pool(bundle, rows).bytes_in_all for bundle in bundles.values())

    for rows in reversed(BUCKETS[BUCKETS.index(CANDIDATES) :]):
        if need(rows) <= budget and all(_Pool(one, rows).fits_gather for one in bundles.values()):
            log.info("Each model gets %d rows on %s, in about %.1f GiB in all", rows, card, need(rows) / 2**30)
            return rows
    raise SetupError(
        f"The models need {need(CANDIDATES) / 2**30:.1f} GiB on {card}, and the budget is {budget / 2**30:.1f}. "
        "Raise --gpu-memory, or serve fewer."
    )


class _Pool(NamedTuple):
    """Its layout, counted in cells."""

    bundle: Bundle
    rows: int

    @property
    def planes(self) -> int:
        return 2 * self.bundle.manifest.cache.layers

    @property
    def plane_cells(self) -> int:
        return self.rows * self.bundle.manifest.cache.capacity

    @property
    def staging(self) -> int:
        return 2 * self.planes * self.plane_cells

    @property
    def cells(self) -> int:
        return self.staging + (GROUP_TOKENS + self.bundle.manifest.cache.capacity) * self.planes

    @property
    def cell_bytes(self) -> int:
        manifest = self.bundle.manifest
        return manifest.cache.heads * manifest.cache.head_size * (4 if manifest.precision == "fp32" else 2)

    @property
    def fits_gather(self) -> bool:
        return self.cells * self.cell_bytes // 8 <= MAX_POOL_WORDS

    @property
    def bytes_in_all(self) -> int:
        """An estimate. Each session holds its own weights, and the largest scratch is a few copies of the logits."""
        logits = 4 * len(self.bundle.tokenizer.vocabulary.pieces) * (3 * self.rows + 2 * GROUP_TOKENS)
        return self.cells * self.cell_bytes * 9 // 8 + 3 * (self.bundle.folder / WEIGHTS).stat().st_size + logits


class CudaBackend:
    group_tokens = GROUP_TOKENS
    has_urgent_batches = False  # A step costs little more for more rows, so all share one batch.

    def __init__(self, bundle: Bundle, card: int | None, rows: int) -> None:
        """With no card, the same graphs and buffers run on the CPU, which is how they are tested."""
        self.bundle, self.rows = bundle, rows
        self.place = ("cpu", 0) if card is None else ("cuda", card)
        graphs = ("encoder", "step", "copy", "score", "align")
        self.sessions = {graph: self._open(graph, card) for graph in graphs}

    def run(self, graph: str, feed: dict[str, Array]) -> Array:
        return runtime.run(self.sessions[graph], feed)[0]

    def runner(self) -> "CudaRunner":
        return CudaRunner(self)

    def _open(self, graph: str, card: int | None) -> InferenceSession:
        path = self.bundle.folder / f"{graph}.onnx"
        if card is None:
            return runtime.open_on_cpu(path, threads=1)
        options = runtime.session_options(threads=1)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {
            "device_id": card,
            "enable_cuda_graph": int(graph == "step"),
            "use_tf32": int(self.bundle.manifest.precision != "fp32"),
        }
        session = InferenceSession(path, options, [("CUDAExecutionProvider", settings)], enable_fallback=0)
        if session.get_providers()[0] != "CUDAExecutionProvider":
            raise SetupError("ONNX Runtime could not start CUDA. Reinstall dragoman with its `cuda` extra.")
        return session


class _Bucket(NamedTuple):
    inputs: OrtValue
    candidates: OrtValue
    binding: IOBinding
    options: RunOptions


class CudaRunner:
    def __init__(self, backend: CudaBackend) -> None:
        self.rows, self._backend, self._layout = backend.rows, backend, _Pool(backend.bundle, backend.rows)
        self._shape, self._type = backend.bundle.manifest.cache, _ONNX_TYPES[backend.bundle.manifest.precision]
        layout, planes = self._layout, np.arange(self._layout.planes)
        self._pool = self._upload(np.zeros((layout.cells, layout.cell_bytes // 8), np.int64))
        # [origin or destination, 1, plane]: how far each plane's cell is from the first plane's
        self._load_strides = self._upload(np.array([[planes], [planes * layout.plane_cells]]))
        self._move_strides = self._upload(np.array([[planes * layout.plane_cells]] * 2))
        self._padded = np.empty((self.rows, 3), np.int64)
        self._buckets = [self._capture(size) for size in BUCKETS if size <= self.rows]

    def load(self, sources: Sequence[list[int]], first_row: int) -> None:
        layout, session, feed = self._layout, self._backend.sessions["encoder"], runtime.pack("source", sources)
        binding, count = session.io_binding(), len(feed["source_tokens"])
        for node in session.get_inputs():
            binding.bind_cpu_input(node.name, feed[node.name])
        width = layout.planes * self._shape.heads * self._shape.head_size
        binding.bind_output("memory", *self._backend.place, self._type, (count, width), self._address(layout.staging))
        session.run_with_iobinding(binding)
        rows = self._source_rows(first_row + np.arange(len(sources)))
        destinations = self._cells(rows, np.array([len(source) for source in sources]))
        self._copy(layout.staging + layout.planes * np.arange(count), destinations, self._load_strides)

    def step(self, inputs: Array) -> Array:
        index = bisect_left(BUCKETS, len(inputs))
        bucket, padded = self._buckets[index], self._padded[: BUCKETS[index]]
        padded[: len(inputs)], padded[len(inputs) :] = inputs, (0, 0, 1)
        bucket.inputs.update_inplace(padded)
        self._backend.sessions["step"].run_with_iobinding(bucket.binding, bucket.options)
        return bucket.candidates.numpy()[: len(inputs)]

    def move(self, moves: Moves) -> None:
        lengths = np.concatenate([moves.target_lengths, moves.source_lengths])
        origins, destinations = (
            self._cells(np.concatenate([rows, self._source_rows(rows)]), lengths) for rows in moves[:2]
        )
        self._copy(origins, destinations, self._move_strides)

    def rest(self) -> None:
        """The captured graphs hold on to the pool."""

    def _source_rows(self, rows: Array) -> Array:
        return rows + self._layout.planes * self.rows

    def _cells(self, rows: Array, lengths: Array) -> Array:
        """The first `lengths` cells of these rows, in their first plane."""
        return np.repeat(rows * self._shape.capacity - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())

    def _copy(self, origins: Array, destinations: Array, strides: OrtValue) -> None:
        session = self._backend.sessions["copy"]
        binding = session.io_binding()
        binding.bind_cpu_input("cells", cells := np.stack([origins, destinations])[:, :, None])
        binding.bind_ortvalue_input("strides", strides)
        binding.bind_ortvalue_input("pool", self._pool)
        binding.bind_ortvalue_output(f"pool{IN_PLACE}copied", self._pool)
        session.run_with_iobinding(binding)
        del cells  # The binding only borrows it.

    def _capture(self, size: int) -> _Bucket:
        """A graph's first run captures it, on the thread that will replay it and at addresses that never change."""
        session, shape, options = self._backend.sessions["step"], self._shape, RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(size))
        inputs = self._upload(np.tile(np.array([0, 0, 1]), (size, 1)))
        candidates = self._upload(np.zeros((size, 2 * CANDIDATES), np.float32))
        binding, outputs = session.io_binding(), {node.name for node in session.get_outputs()}
        binding.bind_ortvalue_input("rows", inputs)
        binding.bind_ortvalue_output("candidates", candidates)
        for plane, name in enumerate([*shape.names("self"), *shape.names("cross")]):
            dimensions = (size, shape.capacity, shape.heads * shape.head_size)
            view = (*self._backend.place, self._type, dimensions, self._address(plane * self._layout.plane_cells))
            binding.bind_input(name, *view)
            if (written := f"{name}{IN_PLACE}written") in outputs:
                binding.bind_output(written, *view)
        session.run_with_iobinding(binding, options)
        return _Bucket(inputs, candidates, binding, options)

    def _address(self, cell: int) -> int:
        return self._pool.data_ptr() + cell * self._layout.cell_bytes

    def _upload(self, array: Array) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(array, *self._backend.place)
