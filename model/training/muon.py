"""Muon (Jordan et al. 2024): momentum whose update is made orthogonal, so that rare directions learn as fast as any.

PyTorch's own takes one matrix at a time, and works in bf16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
POLYNOMIAL = (3.4445, -4.775, 2.0315)
"""Of x, x³ and x⁵. Applied again and again, it takes every singular value to about 1."""
ITERATIONS = 5
ADAM_UPDATE_SIZE = 0.2
"""The root mean square of Adam's updates. Matching it lets both share a learning rate (Liu et al. 2025)."""


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": alike} for alike in by_shape.values()], {"lr": 0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices])  # [matrices, outputs, inputs]
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            updates = orthogonalize(gradients.lerp_(momentum.lerp_(gradients, 1 - MOMENTUM), MOMENTUM))
            size = ADAM_UPDATE_SIZE * max(updates.shape[1:]) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=rate * size)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on [matrices, rows, columns]."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    linear, cubic, quintic = POLYNOMIAL
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x
