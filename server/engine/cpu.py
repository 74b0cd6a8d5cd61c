"""Runs a bundle on the CPU."""

import threading
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from onnxruntime import InferenceSession, IOBinding, RunOptions

from dragoman import runtime
from dragoman.bundle import CANDIDATES, WEIGHTS, Bundle
from dragoman.runtime import Array
from dragoman.server.engine.cpu_cache import CpuCache
from dragoman.server.engine.search import POSITION, SOURCE_LENGTH, Moves

CACHE_GRAIN = 16
"""A cache's length changes by this much, unless the graph fixes it."""
MAX_BINDINGS = 256
DECODING = ("encoder", "step")
MAX_THREADS_FOR_ONE = 8
"""A lone worker's products are too small to gain from more."""
MAX_KEPT_TOKENS = 640
"""A session keeps its scratch memory for the next run. After pairs that are longer in all, it gives that back."""


class CpuBackend:
    """Workers share its sessions. They are fastest on a thread each, but one that is alone borrows the idle cores."""

    rows = 48
    group_tokens, pair_tokens = 80, 400
    has_urgent_batches = True

    def __init__(self, bundle: Bundle, threads: int, is_alone: Callable[[], bool]) -> None:
        self.bundle, self._is_alone, self._threads_alone = bundle, is_alone, min(threads, MAX_THREADS_FOR_ONE)
        self._sessions: dict[tuple[str, int], InferenceSession] = {}
        self._tables = runtime.share(
            {
                name: np.memmap(bundle.folder / WEIGHTS, np.float32, "c", table.offset, table.shape)
                for name, table in bundle.manifest.tables.items()
            }
        )
        self._opening = threading.Lock()
        for graph, count in product(DECODING, (1, self._threads_alone)):
            self._open(graph, count)

    def session(self, graph: str) -> InferenceSession:
        key = graph, self._threads_alone if graph in DECODING and self._is_alone() else 1
        return self._sessions.get(key) or self._open(*key)

    def _open(self, graph: str, threads: int) -> InferenceSession:
        """Each session packs its own copy of the weights, so scoring and alignment get theirs when first needed."""
        path = self.bundle.folder / f"{graph}.onnx"
        with self._opening:
            if (graph, threads) not in self._sessions:
                self._sessions[graph, threads] = runtime.open_on_cpu(path, threads, self._tables)
        return self._sessions[graph, threads]

    def has_room(self, pairs: Sequence[tuple[list[int], list[int]]]) -> bool:
        return True

    def run_pairs(self, graph: str, pairs: Sequence[tuple[list[int], list[int]]]) -> Array:
        options, is_long = RunOptions(), sum(len(source) + len(target) for source, target in pairs) > MAX_KEPT_TOKENS
        if is_long:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        result = runtime.run(self.session(graph), runtime.pack_pairs(pairs), options)[0]
        if is_long:
            runtime.release_freed_memory()
        return result

    def runner(self) -> "CpuRunner":
        return CpuRunner(self)


class CpuRunner:
    rows = 128
    """Pruning leaves a beam about half of the rows that it reserves."""

    def __init__(self, backend: CpuBackend) -> None:
        self._backend, manifest = backend, backend.bundle.manifest
        self._shape = shape = manifest.cache
        dtype = np.dtype(np.int8 if manifest.precision == "int8" else np.float32)
        inputs = {node.name: node.shape for node in backend.session("step").get_inputs()}
        grain = inputs[shape.names("self")[0]][2] or CACHE_GRAIN
        self._own, self._source = (CpuCache(shape, self.rows, dtype, grain) for _ in range(2))
        self._most_rows = 0
        self._inputs = np.zeros((self.rows, 3), np.int64)
        self._candidates = np.zeros((self.rows, 2 * CANDIDATES), np.float32)
        self._bindings: dict[tuple[InferenceSession, int, int, int], IOBinding] = {}

    def load(self, sources: Sequence[list[int]], first_row: int) -> None:
        (memory,) = runtime.run(self._backend.session("encoder"), runtime.pack("source", sources))
        memory = memory.reshape(len(memory), -1, self._shape.heads, self._shape.head_size).transpose(1, 2, 0, 3)
        self._source.fit(max(*map(len, sources), self._source.length if first_row else 0), first_row)
        start = 0
        for row, length in enumerate(map(len, sources), first_row):
            self._source.planes[:, row, :, :length] = memory[:, :, start : start + length]
            start += length

    def step(self, inputs: Array) -> Array:
        session, size, longest = self._backend.session("step"), len(inputs), inputs.max(axis=0).tolist()
        self._inputs[:size], self._most_rows = inputs, max(self._most_rows, size)
        self._own.fit(longest[POSITION] + 1, size)
        self._source.fit(longest[SOURCE_LENGTH], size)
        session.run_with_iobinding(self._binding(session, size))
        return self._candidates[:size]

    def move(self, moves: Moves) -> None:
        own, source = self._own.planes, self._source.planes
        for origin, destination, target_length, source_length in zip(*(part.tolist() for part in moves), strict=True):
            own[:, destination, :, :target_length] = own[:, origin, :, :target_length]
            if source_length:
                source[:, destination, :, :source_length] = source[:, origin, :, :source_length]

    def rest(self) -> None:
        if self._most_rows > CANDIDATES:  # One sentence's memory is kept, since the next would pay to get it again.
            self._most_rows = 0
            self._own.give_back()
            self._source.give_back()

    def _binding(self, session: InferenceSession, size: int) -> IOBinding:
        key = session, size, self._own.length, self._source.length
        if key not in self._bindings:
            if len(self._bindings) == MAX_BINDINGS:
                self._bindings.clear()
            names = [*self._shape.names("self"), *self._shape.names("cross"), "rows", "candidates"]
            arrays = [*self._own.planes, *self._source.planes, self._inputs, self._candidates]
            views = runtime.share({name: array[:size] for name, array in zip(names, arrays, strict=True)})
            self._bindings[key] = runtime.bind(session, views)
        return self._bindings[key]
