"""The settings of the one network. The defaults are the base model of Vaswani et al. (2017)."""

from typing import Literal

from pydantic import BaseModel

Side = Literal["encoder", "decoder"]


class ModelConfig(BaseModel, frozen=True, extra="forbid"):
    vocab_size: int = 37_000
    source_vocab_size: int | None = None
    """Set only where the encoder has embeddings of its own."""
    encoder_layers: int = 6
    decoder_layers: int = 6
    width: int = 512
    heads: int = 8
    head_size: int = 64
    feed_forward_width: int = 2048
    max_length: int = 512

    norm: Literal["layer", "rms"] = "layer"
    norm_first: bool = False
    """Norm before each sublayer and once at the end, instead of after each residual sum."""
    norm_epsilon: float = 1e-5
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    gated: bool = False
    biases: bool = True
    scale_attention: bool = True
    """Divide attention scores by sqrt(head_size)."""

    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    fairseq_sinusoids: bool = False
    """Count from 2, and end on a wavelength of exactly 10,000."""
    relative_buckets: int = 32
    relative_max_distance: int = 128

    scale_embeddings: bool = True
    """Multiply embeddings by sqrt(width)."""
    tied_output: bool = True
    scale_output: bool = False
    """Divide the decoder's last state by sqrt(width)."""
    output_bias: bool = False

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def attention_scale(self) -> float:
        return self.head_size**-0.5 if self.scale_attention else 1.0

    @property
    def embedding_scale(self) -> float:
        return self.width**0.5 if self.scale_embeddings else 1.0

    @property
    def output_scale(self) -> float:
        return self.width**-0.5 if self.scale_output else 1.0

    @property
    def outgrows_fp16(self) -> bool:
        """T5 was trained in bf16, and its residual sums pass fp16's largest number."""
        return self.norm == "rms"

    def layers(self, side: Side) -> int:
        return self.encoder_layers if side == "encoder" else self.decoder_layers

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of every tensor in a checkpoint."""
        width, inner, hidden = self.width, self.attention_width, self.feed_forward_width
        shapes: dict[str, tuple[int, ...]] = {"embedding.weight": (self.vocab_size, width)}
        if self.source_vocab_size:
            shapes["source_embedding.weight"] = (self.source_vocab_size, width)
        if not self.tied_output:
            shapes["output.weight"] = (self.vocab_size, width)
        if self.output_bias:
            shapes["output_bias"] = (self.vocab_size,)

        def add(name: str, shape: tuple[int, ...], has_bias: bool) -> None:
            shapes[f"{name}.weight"] = shape
            if has_bias:
                shapes[f"{name}.bias"] = shape[:1]

        attention = {"query": (inner, width), "key": (inner, width), "value": (inner, width), "out": (width, inner)}
        feed_forward = {"up": (hidden, width), "down": (width, hidden)} | (
            {"gate": (hidden, width)} if self.gated else {}
        )
        encoder = {"self_attention": attention, "feed_forward": feed_forward}
        stacks: dict[Side, dict[str, dict[str, tuple[int, int]]]] = {
            "encoder": encoder,
            "decoder": encoder | {"cross_attention": attention},
        }
        for side, sublayers in stacks.items():
            if self.positions == "learned":
                shapes[f"{side}.positions.weight"] = (self.max_length, width)
            if self.positions == "relative":
                shapes[f"{side}.relative_bias.weight"] = (self.relative_buckets, self.heads)
            if self.norm_first:
                add(f"{side}.norm", (width,), self.norm == "layer")
            for layer in range(self.layers(side)):
                for sublayer, linears in sublayers.items():
                    add(f"{side}.layers.{layer}.{sublayer}_norm", (width,), self.norm == "layer")
                    for linear, shape in linears.items():
                        add(f"{side}.layers.{layer}.{sublayer}.{linear}", shape, self.biases)
        return shapes
