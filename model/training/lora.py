"""Low-rank adaptation (Hu et al. 2021): the model is frozen, and each linear layer learns a thin correction."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dragoman.model.network import Transformer


class AdaptedLinear(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = frozen.weight, frozen.bias
        self.narrow = nn.Parameter(torch.randn(rank, frozen.in_features) * frozen.in_features**-0.5)
        self.widen = nn.Parameter(torch.zeros(frozen.out_features, rank))

    def forward(self, states: Tensor) -> Tensor:
        correction = functional.linear(functional.linear(states, self.narrow), self.widen)
        return functional.linear(states, self.weight, self.bias) + correction


def adapt(network: Transformer, rank: int) -> None:
    network.requires_grad_(False)
    for parent in [*network.encoder.modules(), *network.decoder.modules()]:
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, AdaptedLinear(child, rank))


@torch.no_grad()
def merged_weights(network: Transformer) -> dict[str, Tensor]:
    """The weights with any corrections added in, so that serving costs what it did before."""
    weights = network.state_dict()
    for name, module in network.named_modules():
        if isinstance(module, AdaptedLinear):
            weights[f"{name}.weight"] = module.weight + module.widen @ module.narrow
    return weights
