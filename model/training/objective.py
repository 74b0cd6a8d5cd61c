"""The training loss: label-smoothed cross-entropy, without ever holding all of a batch's logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from dragoman.model.network import Transformer
from dragoman.model.training.corpus import PADDING

CPU_CHUNK = 1 << 21
"""Logits at a time: few enough to stay in the processor's cache."""
GPU_CHUNK = 1 << 27


class Objective(nn.Module):
    def __init__(self, network: Transformer, prompt_length: int, label_smoothing: float) -> None:
        super().__init__()
        self.network, self._prompt_length, self._smoothing = network, prompt_length, label_smoothing

    def forward(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the plain negative log-likelihood, each summed over the tokens that follow the prompt."""
        network, mask, first = self.network, source != PADDING, self._prompt_length
        states = network.decode(target[:, :-1].clamp(min=0), network.encode(source.clamp(min=0), mask), mask)
        labels = target[:, first:]
        states, labels = states[:, first - 1 :][labels != PADDING], labels[labels != PADDING]  # [tokens, ...]
        weight, bias = network.output_weight, network.output_bias
        surprise = _NegativeLogLikelihood.apply(states, weight, bias, labels)
        if not self._smoothing:
            return surprise, surprise.detach()
        # Smoothing adds the lead of the label's logit over the mean logit, which needs no softmax.
        lead = (states * (functional.embedding(labels, weight) - weight.mean(dim=0))).sum()
        if bias is not None:
            lead = lead + (bias[labels] - bias.mean()).sum()
        return surprise + self._smoothing * lead, surprise.detach()


class _NegativeLogLikelihood(torch.autograd.Function):
    """Finds the gradients along with the loss, a chunk of rows at a time."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor) -> Tensor:
        wanted, device = context.needs_input_grad, states.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        total, to_states = states.new_zeros((), dtype=torch.float32), torch.empty_like(states)
        to_weight = torch.zeros_like(weight) if wanted[1] else None
        to_bias = torch.zeros_like(bias) if bias is not None and wanted[2] else None
        weight, rows = weight.to(dtype), max((CPU_CHUNK if states.is_cpu else GPU_CHUNK) // len(weight), 256)
        for chunk, chunk_labels, to_chunk in zip(*(x.split(rows) for x in (states, labels, to_states)), strict=True):
            errors = functional.linear(chunk, weight, bias).softmax(dim=-1)  # [rows, vocab]
            right = errors.gather(1, chunk_labels[:, None])
            total -= right.float().clamp(min=1e-30).log().sum()
            errors.scatter_(1, chunk_labels[:, None], right - 1)
            to_chunk.copy_(errors @ weight)
            if to_weight is not None:
                to_weight += errors.T @ chunk
            if to_bias is not None:
                to_bias += errors.sum(dim=0)
        context.gradients = (to_states, to_weight, to_bias, None)
        return total

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(None if gradient is None else gradient * scale for gradient in context.gradients)
