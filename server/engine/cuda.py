"""Runs a bundle on a GPU. The caches never leave the card, and decoding replays captured CUDA graphs.

What changes from one replay to the next lies in the host's memory, where kernels reach it with no call to copy it.
"""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np
from onnxruntime import InferenceSession, OrtValue

from dragoman import runtime
from dragoman.bundle import CANDIDATES, Bundle
from dragoman.errors import SetupError
from dragoman.runtime import Array
from dragoman.server.engine import cards
from dragoman.server.engine.pool import ATTENTION_AREA, COPY_CELLS, GROUP_TOKENS, STEP_ROWS, Pool, runs
from dragoman.server.engine.replay import EAGER, Replays, Tensor, run_options
from dragoman.server.engine.search import Moves

FEW_SOURCES, SHORT_SOURCE = (1, 4, 16), 64
"""So few sources, of up to this many tokens, are padded to a captured shape: launches would take most of their time."""
GRID_MULTIPLE = 8
"""The fused attention kernel wants its bias aligned to this."""
_IDLE_ROW = (0, 0, 1)
_EFFICIENT_OR_PLAIN_ATTENTION = 2 | 16  # With one query a row, flash attention is slower.
_ONNX_TYPES = {"fp32": 1, "fp16": 10, "bf16": 16}


class CudaBackend:
    group_tokens, pair_tokens = GROUP_TOKENS, 2 * GROUP_TOKENS
    has_urgent_batches = False  # A step costs little more for more rows, so all share one batch.

    def __init__(self, bundle: Bundle, card: int | None, rows: int) -> None:
        """With no card, the same graphs and buffers run on the CPU, which is how they are tested."""
        self.bundle, self.rows, self.card, self.layout = bundle, rows, card, Pool(bundle, rows)
        self.sessions = {graph: self._open(graph) for graph in ("encoder", "step", "copy", "score", "align")}
        # A session keeps each block of scratch memory that it outgrows, so each begins with its largest work.
        longest = [0] * bundle.manifest.cache.capacity
        self.run_pairs("score", [([0], [0] * 9)] * (self.layout.scored_tokens // 8))
        self.run_pairs("align", [(longest, longest)])

    def has_room(self, pairs: Sequence[tuple[list[int], list[int]]]) -> bool:
        area = len(pairs) * max(len(side) for pair in pairs for side in pair) ** 2
        return area <= ATTENTION_AREA and sum(len(target) - 1 for _, target in pairs) <= self.layout.scored_tokens

    def run_pairs(self, graph: str, pairs: Sequence[tuple[list[int], list[int]]]) -> Array:
        return runtime.run(self.sessions[graph], runtime.pack_pairs(pairs, GRID_MULTIPLE))[0]

    def runner(self) -> "CudaRunner":
        return CudaRunner(self)

    def _open(self, graph: str) -> InferenceSession:
        path = self.bundle.folder / f"{graph}.onnx"
        if self.card is None:
            return runtime.open_on_cpu(path, threads=1)
        options = runtime.session_options(threads=1)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        settings = {
            "device_id": self.card,
            "arena_extend_strategy": "kSameAsRequested",
            "enable_cuda_graph": int(graph not in ("score", "align")),
            "enable_cudnn": 0,  # Or the kernels would depend on whether it happens to be installed.
            "sdpa_kernel": _EFFICIENT_OR_PLAIN_ATTENTION,
            "use_tf32": int(self.bundle.manifest.precision != "fp32"),
        }
        session = InferenceSession(path, options, [("CUDAExecutionProvider", settings)], enable_fallback=0)
        if session.get_providers()[0] != "CUDAExecutionProvider":
            raise SetupError("ONNX Runtime could not start CUDA. Reinstall dragoman with its `cuda` extra.")
        return session


class CudaRunner:
    def __init__(self, backend: CudaBackend) -> None:
        self.rows, self._manifest, sessions = backend.rows, backend.bundle.manifest, backend.sessions
        self._place = ("cpu", 0) if backend.card is None else ("cuda", backend.card)
        share = np.copy if backend.card is None else cards.map_to_cards
        self._layout = layout = backend.layout
        size = layout.cells * layout.cell_bytes
        self._pool = (ctypes.c_byte * size)() if backend.card is None else cards.allocate(backend.card, size)

        self._encoder, self._eagerly = sessions["encoder"], run_options(EAGER)
        self._columns = min(SHORT_SOURCE, self._manifest.cache.capacity)
        self._grids = {
            size: {name: share(array) for name, array in runtime.pack("source", [[0] * self._columns] * size).items()}
            for size in FEW_SOURCES
        }
        self._encodings = Replays(self._encoder, FEW_SOURCES, self._encoder_tensors)

        # [origin or destination, 1, plane]: how far each plane's cell is from the first plane's
        near, far = np.arange(layout.planes), np.arange(layout.planes) * layout.plane_cells
        self._strides = self._upload(np.array([[near], [far]])), self._upload(np.array([[far], [far]]))
        self._cells = {size: share(np.zeros((2, size, 1), np.int64)) for size in COPY_CELLS}
        self._loads, self._moves = (
            Replays(sessions["copy"], COPY_CELLS, partial(self._copy_tensors, strides)) for strides in self._strides
        )

        self._inputs = share(np.tile(np.array(_IDLE_ROW), (self.rows, 1)))
        self._candidates = share(np.zeros((self.rows, 2 * CANDIDATES), np.float32))
        self._steps = Replays(sessions["step"], (size for size in STEP_ROWS if size <= self.rows), self._step_tensors)

    def load(self, sources: Sequence[list[int]], first_row: int) -> None:
        layout, lengths = self._layout, np.array([len(source) for source in sources])
        is_small = len(sources) <= FEW_SOURCES[-1] and lengths.max() <= self._columns
        tokens = self._encode_padded(sources, lengths) if is_small else self._encode_packed(sources)
        destinations = layout.row_cells(layout.source_rows(first_row + np.arange(len(sources))), lengths)
        self._copy(self._loads, layout.staging + layout.planes * tokens, destinations)

    def step(self, inputs: Array) -> Array:
        count, size = len(inputs), self._steps.size_for(len(inputs))
        self._inputs[:count], self._inputs[count:size] = inputs, _IDLE_ROW
        self._steps.run(size)
        return self._candidates[:count]

    def move(self, moves: Moves) -> None:
        layout, lengths = self._layout, np.concatenate([moves.target_lengths, moves.source_lengths])
        origins, destinations = (
            layout.row_cells(np.concatenate([rows, layout.source_rows(rows)]), lengths) for rows in moves[:2]
        )
        self._copy(self._moves, origins, destinations)

    def rest(self) -> None:
        """The captured graphs hold on to the pool."""

    def _encode_padded(self, sources: Sequence[list[int]], lengths: Array) -> Array:
        """Returns each token's place in the encoder's output."""
        size = self._encodings.size_for(len(sources))
        grid, filled = self._grids[size], runs(self._columns * np.arange(len(sources)), lengths)
        tokens, padding = grid["source_tokens"], grid["source_padding"].reshape(-1)
        tokens[:], padding[:] = 0, 1
        tokens[filled], padding[filled] = np.concatenate(sources), 0
        self._encodings.run(size)
        return filled

    def _encode_packed(self, sources: Sequence[list[int]]) -> Array:
        binding, feed = self._encoder.io_binding(), runtime.pack("source", sources, GRID_MULTIPLE)
        for node in self._encoder.get_inputs():
            binding.bind_cpu_input(node.name, feed[node.name])
        binding.bind_output("memory", *self._memory(count := len(feed["source_tokens"])))
        self._encoder.run_with_iobinding(binding, self._eagerly)
        return np.arange(count)

    def _copy(self, replays: Replays, origins: Array, destinations: Array) -> None:
        for start in range(0, len(origins), COPY_CELLS[-1]):
            count = min(len(origins) - start, COPY_CELLS[-1])
            cells = self._cells[size := replays.size_for(count)][:, :, 0]
            cells[0, :count], cells[1, :count] = origins[start : start + count], destinations[start : start + count]
            cells[:, count:] = cells[:, :1]  # Copying one cell many times does no harm.
            replays.run(size)

    def _encoder_tensors(self, size: int) -> dict[str, Tensor]:
        inputs = {name: Tensor.over(array, self._place) for name, array in self._grids[size].items()}
        return inputs | {"memory": self._memory(size * self._columns)}

    def _copy_tensors(self, strides: OrtValue, size: int) -> dict[str, Tensor]:
        return {
            "pool": self._in_pool(0, self._layout.cells, self._layout.cell_bytes // 8)._replace(element_type=np.int64),
            "strides": Tensor(*self._place, np.int64, strides.shape(), strides.data_ptr()),
            "cells": Tensor.over(self._cells[size], self._place),
        }

    def _step_tensors(self, size: int) -> dict[str, Tensor]:
        cache, shared = self._manifest.cache, {"rows": self._inputs, "candidates": self._candidates}
        planes = {
            name: self._in_pool(plane * self._layout.plane_cells, size, cache.capacity, cache.width)
            for plane, name in enumerate([*cache.names("self"), *cache.names("cross")])
        }
        return planes | {name: Tensor.over(array[:size], self._place) for name, array in shared.items()}

    def _memory(self, tokens: int) -> Tensor:
        layout, cache = self._layout, self._manifest.cache
        return self._in_pool(layout.staging, tokens, layout.planes * cache.width)

    def _in_pool(self, cell: int, *shape: int) -> Tensor:
        address = ctypes.addressof(self._pool) + cell * self._layout.cell_bytes
        return Tensor(*self._place, _ONNX_TYPES[self._manifest.precision], shape, address)

    def _upload(self, array: Array) -> OrtValue:
        return OrtValue.ortvalue_from_numpy(array, *self._place)
