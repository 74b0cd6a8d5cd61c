"""A model before export: its config, tokenizer and weights, and the folder format that holds them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from dragoman.errors import SetupError
from dragoman.model.config import ModelConfig
from dragoman.model.tensors import TensorFiles
from dragoman.tokenizer import Tokenizer

FORMAT_VERSION = 1
CONFIG = "checkpoint.json"
WEIGHTS = "weights.safetensors"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    tokenizer: Tokenizer
    weight: Callable[[str], Floats]
    """Reads one tensor by name, so that a large model is never in memory whole."""

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        fields = json.loads((folder / CONFIG).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise SetupError(f"The checkpoint in {folder} was written by a newer dragoman. Upgrade dragoman.")
        config = ModelConfig.model_validate(fields["config"])
        weight = TensorFiles([folder / WEIGHTS]).reader({name: [name] for name in config.weight_shapes()}, config)
        return cls(config, Tokenizer.load(folder), weight)

    def save(self, folder: Path) -> None:
        """Writes each file under a draft name and renames it. The config comes last and marks the folder as whole."""
        if not (folder / CONFIG).exists():  # Later saves of a run bring the same tokenizer.
            self.tokenizer.save(folder)
        draft = folder / "draft"
        save_file({name: np.ascontiguousarray(self.weight(name)) for name in self.config.weight_shapes()}, draft)
        draft.replace(folder / WEIGHTS)
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION, "config": self.config.model_dump()}, indent=2))
        draft.replace(folder / CONFIG)

    def rescaled(self, factors: Mapping[str, Floats]) -> "Checkpoint":
        """The same checkpoint with some tensors multiplied."""
        return Checkpoint(self.config, self.tokenizer, lambda name: self.weight(name) * factors.get(name, 1))
