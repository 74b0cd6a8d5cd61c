"""The processes of one run: one alone, or as many as torchrun started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch

# DistributedDataParallel would import this later, and its default arguments would then keep the group for good.
# The group's threads must end before Python does: one that asks for the GIL during shutdown aborts the process.
import torch.distributed.nn
from torch import distributed

from dragoman.errors import SetupError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader reads and writes the output folder, so machines need not share a disk."""
        return self.rank == 0

    def from_leader(self, compute: Callable[[], T]) -> T:
        box: list[Any] = [compute() if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    if device == "cuda" and not torch.cuda.is_available():
        raise SetupError("PyTorch finds no GPU. Install its CUDA build and NVIDIA's driver, or use --device cpu.")
    place = torch.device("cpu")
    if device != "cpu" and torch.cuda.is_available():
        place = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(place)
        torch.backends.cuda.enable_cudnn_sdp(False)  # It compiles a plan for each shape, and every batch has its own.
    if not distributed.is_torchelastic_launched():
        yield Team(place)
        return
    # The others wait while the leader learns a vocabulary or validates.
    distributed.init_process_group("nccl" if place.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    try:
        yield Team(place, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
