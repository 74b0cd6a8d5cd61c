"""Where keys and values lie in the CPU's memory.

Attention waits for memory more than it computes. It is three times as fast when it reads one unbroken run, which the
processor fetches ahead, so a cache is kept little longer than its longest row and the graph reads the padding too.
"""

import mmap

import numpy as np

from dragoman.bundle import CacheShape
from dragoman.runtime import Array


class CpuCache:
    """For one kind of attention."""

    def __init__(self, shape: CacheShape, rows: int, dtype: np.dtype, grain: int) -> None:
        """Its length is always a multiple of `grain`."""
        self._shape, self._rows, self._grain = shape, rows, grain
        size = 2 * shape.layers * rows * shape.capacity * shape.width * dtype.itemsize
        # It takes memory only where it is written. NumPy's own large arrays use huge pages, which would take it all.
        self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        self._advise("MADV_NOHUGEPAGE")
        self._flat = np.frombuffer(self._memory, dtype).reshape(2 * shape.layers, -1)
        self.planes = self._view(grain)
        """[planes, rows, heads, length, head size]"""

    @property
    def length(self) -> int:
        return self.planes.shape[3]

    def fit(self, longest: int, rows: int) -> None:
        """Lays the first `rows` out again, if the longest has outgrown the cache or would leave too much unused."""
        if longest <= self.length < longest + self._grain * 3 // 2:
            return
        kept, planes = min(longest, self.length), self._view(longest + -longest % self._grain)
        for old, new in zip(self.planes, planes, strict=True):  # They overlap, so NumPy makes a copy of each.
            new[:rows, :, :kept] = old[:rows, :, :kept]
        self.planes = planes

    def give_back(self) -> None:
        self._advise("MADV_DONTNEED")

    def _view(self, length: int) -> Array:
        shape = self._shape
        used = self._flat[:, : self._rows * length * shape.width]
        return used.reshape(-1, self._rows, shape.heads, length, shape.head_size)

    def _advise(self, advice: str) -> None:
        if hasattr(mmap, advice):
            self._memory.madvise(getattr(mmap, advice))
