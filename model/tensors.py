"""Reads tensors from safetensors and PyTorch files, without running any code that they hold."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from dragoman.errors import SetupError
from dragoman.model.config import ModelConfig


class TensorFiles:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._folder = paths[0].parent
        self._loaders: dict[str, Callable[[], Any]] = {}
        for path in paths:
            self._loaders |= _open_safetensors(path) if path.suffix == ".safetensors" else _open_pickle(path)

    def __contains__(self, name: str) -> bool:
        return name in self._loaders

    def read(self, name: str) -> NDArray[np.float32]:
        return np.asarray(self._loaders[name](), np.float32)

    def reader(
        self, stored_as: Mapping[str, Sequence[str]], config: ModelConfig
    ) -> Callable[[str], NDArray[np.float32]]:
        """Reads tensors by our names. Each is stored under one of several, since tied weights are saved only once."""
        shapes = config.weight_shapes()
        stored = {}
        for name in shapes:
            if not (found := [other for other in stored_as[name] if other in self]):
                raise SetupError(
                    f"The weights in {self._folder} lack {stored_as[name][0]}, which the config calls for."
                )
            stored[name] = found[0]

        def read(name: str) -> NDArray[np.float32]:
            tensor = self.read(stored[name])
            if tensor.shape not in (shapes[name], (1, *shapes[name])):
                raise SetupError(
                    f"In {self._folder}, {stored[name]} has the shape {tensor.shape}; the config says {shapes[name]}."
                )
            return tensor.reshape(shapes[name])

        return read


def _open_safetensors(path: Path) -> dict[str, Callable[[], Any]]:
    import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16, and is slow to import.)

    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise SetupError(f"{path} is damaged ({error}). Download or copy it again.") from None
    return {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118  (It is not a dict.)


def _open_pickle(path: Path) -> dict[str, Callable[[], Any]]:
    try:
        import torch
    except ImportError:
        raise SetupError(
            f"{path.name} is in PyTorch's format, and reading it needs torch. "
            "Run `pip install torch` once for the export; serving the bundle does not need it."
        ) from None
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        raise SetupError(f"{path} is damaged or holds code besides tensors, so it was not loaded.") from None
    return {name: tensor.float for name, tensor in tensors.items()}
