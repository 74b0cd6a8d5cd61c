"""All that a killed run needs to go on, in one file that is either whole or absent."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dragoman.errors import SetupError

STATE = "training.pt"
Weights = dict[str, Tensor]


@dataclass
class State:
    identity: str
    """The settings, the number of processes and the data: a run resumes only with the same."""
    step: int = 0
    epoch: int = 0
    batches_done: int = 0
    """In this epoch."""
    seconds: float = 0
    validations: int = 0
    best_loss: float = math.inf
    recent: list[Weights] = field(default_factory=list)
    """The trained weights at the last few validations, for averaging."""
    parts: dict[str, Any] = field(default_factory=dict)
    """The trained weights, the optimizer's state and the loss scaler's."""

    @classmethod
    def load(cls, folder: Path, identity: str) -> "State":
        """The saved state, or a new one."""
        if not (folder / STATE).exists():
            return cls(identity)
        state = cls(**torch.load(folder / STATE, map_location="cpu", weights_only=True))
        if state.identity != identity:
            raise SetupError(
                f"{folder} holds a run with other settings or data. Repeat those, or choose another --out."
            )
        return state

    def save(self, folder: Path) -> None:
        draft = folder / f"{STATE}.draft"
        with draft.open("wb") as file:
            torch.save(vars(self), file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(folder / STATE)
