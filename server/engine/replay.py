"""Captured CUDA graphs. A replay is one launch for a whole graph, but its shapes and addresses are frozen."""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from onnxruntime import InferenceSession, IOBinding, RunOptions

from dragoman.runtime import IN_PLACE, Array

EAGER = -1
_graph_ids = itertools.count(1)


class Tensor(NamedTuple):
    """Memory that kernels can reach, as `IOBinding` wants it described."""

    device: str
    number: int
    element_type: object
    shape: tuple[int, ...]
    address: int

    @classmethod
    def over(cls, array: Array, place: tuple[str, int]) -> "Tensor":
        return cls(*place, array.dtype.type, array.shape, array.ctypes.data)


def run_options(graph_id: int) -> RunOptions:
    options = RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options


class Replays:
    """A session's graph, captured at each of a few sizes. Only the thread that made it may run it."""

    def __init__(
        self, session: InferenceSession, sizes: Iterable[int], tensors: Callable[[int], Mapping[str, Tensor]]
    ) -> None:
        """`tensors` gives the inputs and outputs for a size. They must hold valid values, since capturing runs them."""
        self._session, self.sizes = session, sorted(sizes)
        self._runs: dict[int, tuple[IOBinding, RunOptions]] = {}
        for size in reversed(self.sizes):  # The smaller ones then fit in the scratch memory of the largest.
            binding, named = session.io_binding(), tensors(size)
            for node in session.get_inputs():
                binding.bind_input(node.name, *named[node.name])
            for node in session.get_outputs():
                binding.bind_output(node.name, *named[node.name.partition(IN_PLACE)[0]])
            self._runs[size] = binding, run_options(next(_graph_ids))
            self.run(size)

    def size_for(self, count: int) -> int:
        return self.sizes[bisect_left(self.sizes, count)]

    def run(self, size: int) -> None:
        self._session.run_with_iobinding(*self._runs[size])
