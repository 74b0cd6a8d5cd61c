"""How a bundle's graphs are opened and fed, for export's checks and the engine alike."""

import ctypes
import os
import platform
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import InferenceSession, IOBinding, OrtValue, RunOptions, SessionOptions

Array = NDArray[Any]
IN_PLACE = "@"
"""An output named `x@anything` must be bound to the buffer of the input `x`."""
MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def available_cores() -> int:
    """Physical ones, within any affinity mask and container limit."""
    return joblib.cpu_count(only_physical_cores=True)


def available_memory() -> int:
    """In bytes: the machine's, or a container's limit."""
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.exists()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])


def release_freed_memory() -> None:
    """glibc would keep it for later, and after an export it is more than the model's size."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def session_options(threads: int) -> SessionOptions:
    options = SessionOptions()
    options.intra_op_num_threads = threads
    # Export chose the operators. The runtime's own fusions are slower, and cost time at every start.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for every shape, for ever.
    options.log_severity_level = 4  # Failures reach us as exceptions.
    onnxruntime.set_default_logger_severity(4)  # The CUDA provider logs here, in colour, among our JSON lines.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "500")
    return options


def open_on_cpu(graph: Path, threads: int, shared: Mapping[str, OrtValue] | None = None) -> InferenceSession:
    """`shared` weights take the place of the graph's own, and must outlive the session."""
    options = session_options(threads)
    for name, value in (shared or {}).items():
        options.add_initializer(name, value)
    return InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def bind(session: InferenceSession, values: Mapping[str, OrtValue]) -> IOBinding:
    """Ties every input and output to a buffer, so that a run copies nothing."""
    binding = session.io_binding()
    for node in session.get_inputs():
        binding.bind_ortvalue_input(node.name, values[node.name])
    for node in session.get_outputs():
        binding.bind_ortvalue_output(node.name, values[node.name.partition(IN_PLACE)[0]])
    return binding


def share(arrays: Mapping[str, Array]) -> dict[str, OrtValue]:
    """Views of contiguous arrays, which must outlive them."""
    return {name: OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}


def pack(side: str, sequences: Sequence[Sequence[int]], multiple: int = 1) -> dict[str, Array]:
    """The inputs for whole sequences: linear layers see their tokens end to end, and attention sees a padded grid.

    The grid's width is a multiple of `multiple`.
    """
    lengths = np.array([len(sequence) for sequence in sequences])
    width = max(lengths.max(), 2)  # A single column takes another kernel, which rounds differently.
    columns = np.arange(width + -width % multiple)
    filled = columns < lengths[:, None]  # [sequences, columns]
    return {
        f"{side}_tokens": np.fromiter(chain.from_iterable(sequences), np.int64),  # [tokens]
        f"{side}_positions": np.nonzero(filled)[1].copy(),  # [tokens]
        f"{side}_cells": np.flatnonzero(filled),  # [tokens]: each token's place in the flattened grid
        f"{side}_grid": filled.cumsum().reshape(filled.shape) - 1,  # [sequences, columns]: each cell's token
        f"{side}_padding": (~filled[:, None, None, :]).astype(np.float32),  # [sequences, 1, 1, columns]
        f"{side}_columns": columns,
    }


def run(session: InferenceSession, feed: Mapping[str, Array], options: RunOptions | None = None) -> list[Array]:
    """Runs a graph on those arrays that it asks for."""
    return session.run(None, {node.name: feed[node.name] for node in session.get_inputs()}, options)


def pack_pairs(pairs: Sequence[tuple[Sequence[int], Sequence[int]]], multiple: int = 1) -> dict[str, Array]:
    """The inputs for teacher forcing. A target runs from the start token to the end token."""
    labels = np.fromiter(chain.from_iterable(target[1:] for _, target in pairs), np.int64)
    sources, targets = [source for source, _ in pairs], [target[:-1] for _, target in pairs]
    return pack("source", sources, multiple) | pack("target", targets, multiple) | {"labels": labels}
