"""Dropout that is quick on the CPU, where drawing a fresh mask takes longer than the layer that it follows."""

import torch
from torch import Tensor, nn
from torch.nn import functional

POOL_SIZE = 1 << 21


class PooledDropout(nn.Module):
    """Cuts each mask from a random place in one long mask."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.set_rate(rate)

    def set_rate(self, rate: float) -> None:
        self.rate = rate
        self._pool = (torch.rand(POOL_SIZE, generator=torch.Generator().manual_seed(0)) >= rate) / (1 - rate)

    def forward(self, states: Tensor) -> Tensor:
        size = states.numel()
        if not (self.training and self.rate and states.is_cpu and size < POOL_SIZE // 2):
            return functional.dropout(states, self.rate, self.training)
        start = int(torch.randint(POOL_SIZE - size, ()))
        return states * self._pool[start : start + size].view_as(states)
