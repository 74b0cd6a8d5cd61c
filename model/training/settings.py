"""What a training run is asked to do, and the recipes that fill in the rest."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from dragoman.model.config import ModelConfig

Preset = Literal["tiny", "base", "big"]
RISE_EPOCHS = (10, 25)


class Recipe(BaseModel, frozen=True):
    learning_rate: float = Field(gt=0)
    """The peak, reached after `warm_up` of the run. From there it falls to 0 in a straight line."""
    warm_up: float = 0.04
    optimizer: Literal["adam", "muon"] = "adam"
    dropout: float = Field(default=0.1, ge=0, lt=1)
    late_dropout: float | None = None
    """Dropout rises to this as a small corpus comes round again and again, so one recipe suits any length of run."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    batch_tokens: int = Field(ge=1)
    """Of the longer side, padding included, for one process and one pass."""
    accumulate: int = Field(default=1, ge=1)
    """Passes for each update."""
    steps: int = Field(ge=1)

    def dropout_in(self, epoch: int) -> float:
        share = min(max((epoch - RISE_EPOCHS[0]) / (RISE_EPOCHS[1] - RISE_EPOCHS[0]), 0), 1)
        return self.dropout + share * ((self.late_dropout or self.dropout) - self.dropout)


MODELS: dict[Preset, ModelConfig] = {
    "tiny": ModelConfig(
        vocab_size=6000,
        encoder_layers=4,
        decoder_layers=4,
        width=128,
        heads=4,
        head_size=32,
        feed_forward_width=256,
        max_length=256,
        norm_first=True,
    ),
    "base": ModelConfig(),
    "big": ModelConfig(width=1024, heads=16, feed_forward_width=4096),
}
RECIPES: dict[str, Recipe] = {
    "tiny": Recipe(
        learning_rate=6e-3,
        warm_up=0.05,
        optimizer="muon",
        dropout=0.15,
        late_dropout=0.3,
        weight_decay=0.1,
        batch_tokens=2500,
        steps=5000,
    ),
    "base": Recipe(learning_rate=7e-4, batch_tokens=6250, accumulate=4, steps=100_000),
    "big": Recipe(learning_rate=5e-4, dropout=0.3, batch_tokens=3125, accumulate=8, steps=300_000),
    "fine-tune": Recipe(learning_rate=1e-4, batch_tokens=1500, steps=5000),
    "lora": Recipe(learning_rate=2e-3, dropout=0.05, label_smoothing=0, batch_tokens=750, steps=5000),
}


class Settings(BaseModel, frozen=True):
    train: Path
    valid: Path
    """Prefixes: the files are PREFIX.source and PREFIX.target."""
    source: str
    target: str
    start: ModelConfig | str
    """The shape of a new model, or the name or folder of one to fine-tune."""
    recipe: Recipe
    lora_rank: int | None = Field(default=None, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    """If given, the schedule follows the clock and not `recipe.steps`."""
    validations: int = Field(default=10, ge=1)
    mixed_precision: bool = True
    seed: int = 1
