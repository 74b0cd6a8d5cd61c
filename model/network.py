"""The network in PyTorch: what is trained, and the reference that the exported graphs are tested against."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dragoman.model import positions
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import ModelConfig, Side

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "swish": functional.silu,
}


def make_norm(config: ModelConfig) -> nn.Module:
    return (nn.LayerNorm if config.norm == "layer" else nn.RMSNorm)(config.width, eps=config.norm_epsilon)


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.query = nn.Linear(config.width, config.attention_width, config.biases)
        self.key = nn.Linear(config.width, config.attention_width, config.biases)
        self.value = nn.Linear(config.width, config.attention_width, config.biases)
        self.out = nn.Linear(config.attention_width, config.width, config.biases)

    def forward(self, states: Tensor, bias: Tensor, memory: Tensor | None = None) -> Tensor:
        memory = states if memory is None else memory
        query, key, value = (  # [batch, heads, length, head_size]
            projected.unflatten(-1, (self.config.heads, -1)).transpose(1, 2)
            for projected in (self.query(states), self.key(memory), self.value(memory))
        )
        scale = self.config.attention_scale
        if self.training and query.is_cpu:  # There the fused kernel's backward pass takes longer than all the rest.
            scores = torch.add(bias.to(query.dtype), query @ key.contiguous().mT, alpha=scale)
            mixed = scores.softmax(dim=-1) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
        return self.out(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        self.up = nn.Linear(config.width, config.feed_forward_width, config.biases)
        self.gate = nn.Linear(config.width, config.feed_forward_width, config.biases) if config.gated else None
        self.down = nn.Linear(config.feed_forward_width, config.width, config.biases)

    def forward(self, states: Tensor) -> Tensor:
        if self.gate is None:
            return self.down(self.activation(self.up(states)))
        return self.down(self.activation(self.gate(states)) * self.up(states))


class Layer(nn.Module):
    def __init__(self, config: ModelConfig, side: Side, dropout: nn.Module) -> None:
        super().__init__()
        self.norm_first, self.dropout = config.norm_first, dropout
        self.self_attention, self.self_attention_norm = Attention(config), make_norm(config)
        if side == "decoder":
            self.cross_attention, self.cross_attention_norm = Attention(config), make_norm(config)
        self.feed_forward, self.feed_forward_norm = FeedForward(config), make_norm(config)

    def forward(self, states: Tensor, bias: Tensor, memory: Tensor | None, memory_bias: Tensor | None) -> Tensor:
        states = self._residual(states, self.self_attention_norm, self.self_attention, bias)
        if memory is not None:
            states = self._residual(states, self.cross_attention_norm, self.cross_attention, memory_bias, memory)
        return self._residual(states, self.feed_forward_norm, self.feed_forward)

    def _residual(self, states: Tensor, norm: nn.Module, sublayer: nn.Module, *context: Tensor | None) -> Tensor:
        if self.norm_first:
            return states + self.dropout(sublayer(norm(states), *context))
        return norm(states + self.dropout(sublayer(states, *context)))


class Stack(nn.Module):
    """The encoder or the decoder."""

    sinusoids: Tensor
    buckets: Tensor

    def __init__(self, config: ModelConfig, side: Side, dropout: nn.Module) -> None:
        super().__init__()
        self.config, self.dropout = config, dropout
        self.layers = nn.ModuleList(Layer(config, side, dropout) for _ in range(config.layers(side)))
        self.norm = make_norm(config) if config.norm_first else nn.Identity()
        if config.positions == "sinusoidal":
            self.register_buffer("sinusoids", torch.from_numpy(positions.sinusoids(config)), persistent=False)
        elif config.positions == "learned":
            self.positions = nn.Embedding(config.max_length, config.width)
        else:
            steps = np.arange(config.max_length)
            buckets = positions.relative_buckets(config, side, steps - steps[:, None])
            self.register_buffer("buckets", torch.from_numpy(buckets), persistent=False)
            self.relative_bias = nn.Embedding(config.relative_buckets, config.heads)

    def forward(
        self, embeddings: Tensor, bias: Tensor, memory: Tensor | None = None, memory_bias: Tensor | None = None
    ) -> Tensor:
        states, length = embeddings * self.config.embedding_scale, embeddings.shape[1]
        if self.config.positions == "sinusoidal":
            states = states + self.sinusoids[:length]
        elif self.config.positions == "learned":
            states = states + self.positions.weight[:length]
        else:
            bias = bias + self.relative_bias(self.buckets[:length, :length]).permute(2, 0, 1)
        states = self.dropout(states)
        for layer in self.layers:
            states = layer(states, bias, memory, memory_bias)
        return self.norm(states)


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig, dropout: nn.Module | None = None) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.vocab_size, config.width)
        self.source_embedding = (
            nn.Embedding(config.source_vocab_size, config.width) if config.source_vocab_size else None
        )
        self.encoder = Stack(config, "encoder", dropout or nn.Identity())
        self.decoder = Stack(config, "decoder", dropout or nn.Identity())
        self.output = None if config.tied_output else nn.Linear(config.width, config.vocab_size, bias=False)
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size)) if config.output_bias else None
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=config.width**-0.5)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, dropout: nn.Module | None = None) -> "Transformer":
        network = cls(checkpoint.config, dropout)
        network.load_state_dict({name: torch.tensor(checkpoint.weight(name)) for name in network.state_dict()})
        return network.eval()

    def forward(self, source: Tensor, source_mask: Tensor, target: Tensor) -> Tensor:
        """[batch, target length, vocab] logits for the token after each of `target`. The mask is true on tokens."""
        return self.logits(self.decode(target, self.encode(source, source_mask), source_mask))

    def encode(self, source: Tensor, source_mask: Tensor) -> Tensor:
        return self.encoder((self.source_embedding or self.embedding)(source), padding_bias(source_mask))

    def decode(self, target: Tensor, memory: Tensor, source_mask: Tensor) -> Tensor:
        length = target.shape[1]
        causal_bias = torch.full((1, 1, length, length), -torch.inf, device=target.device).triu(1)
        states = self.decoder(self.embedding(target), causal_bias, memory, padding_bias(source_mask))
        return states * self.config.output_scale

    def logits(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.output_weight, self.output_bias)

    @property
    def output_weight(self) -> Tensor:
        return (self.output or self.embedding).weight


def padding_bias(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -torch.inf)[:, None, None, :]
