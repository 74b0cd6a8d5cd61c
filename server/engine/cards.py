"""Finds the GPUs, or says why CUDA cannot be used. ONNX Runtime itself would fall back to the CPU without a word."""

import contextlib
import ctypes
import io
import weakref
from functools import cache
from typing import NamedTuple

import numpy as np
import onnxruntime

from dragoman.errors import SetupError
from dragoman.runtime import Array

LIBRARIES = ("libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcurand.so.10")
OLDEST_CAPABILITY = (7, 5)
_INSUFFICIENT_DRIVER = 35
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_PORTABLE_AND_MAPPED = 3


class Card(NamedTuple):
    number: int
    capability: tuple[int, int]
    free_bytes: int

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)

    def __str__(self) -> str:
        major, minor = self.capability
        return f"card {self.number} (compute capability {major}.{minor}, {self.free_bytes / 2**30:.1f} GiB free)"


@cache
def find() -> list[Card]:
    """All that CUDA_VISIBLE_DEVICES lets through."""
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise SetupError("CUDA needs Linux on x86-64, with onnxruntime-gpu installed and plain onnxruntime not.")
    if not _loads("libcuda.so.1"):
        raise SetupError("CUDA needs NVIDIA's driver, which was not found. Install it, or give the container a GPU.")
    if not all(map(_loads, LIBRARIES)):
        with contextlib.redirect_stdout(io.StringIO()):
            onnxruntime.preload_dlls(cudnn=False)
    if missing := [name for name in LIBRARIES if not _loads(name)]:
        raise SetupError(f"CUDA needs {missing[0]}, which was not found. Install dragoman with its `cuda` extra.")
    runtime, count = ctypes.CDLL(LIBRARIES[0]), ctypes.c_int()
    if (status := runtime.cudaGetDeviceCount(ctypes.byref(count))) == _INSUFFICIENT_DRIVER:
        raise SetupError("CUDA 13 needs NVIDIA's driver 580 or later. Upgrade the driver.")
    if status or not count.value:
        raise SetupError(f"CUDA finds no GPU (error {status}). Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    cards = [_describe(runtime, number) for number in range(count.value)]
    if not (usable := [card for card in cards if card.capability >= OLDEST_CAPABILITY]):
        raise SetupError(f"CUDA 13 needs compute capability 7.5 or later, and found {cards[0]}. Use --device cpu.")
    return usable


def free_bytes(card: int) -> int:
    runtime, free, total = ctypes.CDLL(LIBRARIES[0]), ctypes.c_size_t(), ctypes.c_size_t()
    runtime.cudaSetDevice(card)
    runtime.cudaMemGetInfo(ctypes.byref(free), ctypes.byref(total))
    return free.value


def allocate(card: int, size: int) -> "ctypes.Array[ctypes.c_byte]":
    """Zeroed bytes on a card, which the host must not touch. ONNX Runtime would round them up to a power of two."""
    runtime, address = ctypes.CDLL(LIBRARIES[0]), ctypes.c_void_p()
    if status := (
        runtime.cudaSetDevice(card)
        or runtime.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size))
        or runtime.cudaMemset(address, 0, ctypes.c_size_t(size))
        or runtime.cudaDeviceSynchronize()
    ):
        raise SetupError(f"CUDA could not take {size / 2**30:.1f} GiB (error {status}). Lower --gpu-memory.")
    memory = (ctypes.c_byte * size).from_address(address.value or 0)
    weakref.finalize(memory, runtime.cudaFree, address).atexit = False
    return memory


def map_to_cards(array: Array) -> Array:
    """A copy in the host's memory that kernels read and write directly, at the same address."""
    runtime, address = ctypes.CDLL(LIBRARIES[0]), ctypes.c_void_p()
    if status := runtime.cudaHostAlloc(ctypes.byref(address), ctypes.c_size_t(array.nbytes), _PORTABLE_AND_MAPPED):
        raise SetupError(f"CUDA could not pin memory (error {status}). Free some of the host's memory.")
    memory = (ctypes.c_byte * array.nbytes).from_address(address.value or 0)
    weakref.finalize(memory, runtime.cudaFreeHost, address).atexit = False
    mapped = np.ctypeslib.as_array(memory).view(array.dtype).reshape(array.shape)
    mapped[...] = array
    return mapped


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _describe(runtime: ctypes.CDLL, number: int) -> Card:
    major, minor = ctypes.c_int(), ctypes.c_int()
    runtime.cudaDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, number)
    runtime.cudaDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, number)
    return Card(number, (major.value, minor.value), free_bytes(number))
