"""Imports of Hugging Face checkpoints. A family is a config, a tokenizer and a table of weight names."""

from pathlib import Path

from dragoman.errors import SetupError
from dragoman.model import checkpoint
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.families import m2m100, marian, t5
from dragoman.model.families.source import Source

FAMILIES = {"m2m_100": m2m100.load, "marian": marian.load, "t5": t5.load}


def outgrows_fp16(folder: Path) -> bool:
    """As `ModelConfig.outgrows_fp16`. It leaves Hugging Face weights unopened, since they may need torch."""
    if (folder / "config.json").exists():
        return Source(folder).config.get("model_type") == "t5"
    return load_checkpoint(folder).config.outgrows_fp16


def load_checkpoint(folder: Path) -> Checkpoint:
    """Opens a folder in our format or in Hugging Face's."""
    try:
        if (folder / checkpoint.CONFIG).exists():
            return Checkpoint.load(folder)
        source = Source(folder)
        if (family := source.config["model_type"]) not in FAMILIES:
            raise SetupError(f"{folder} holds a {family} model. These types can be imported: {', '.join(FAMILIES)}.")
        return FAMILIES[family](source)
    except FileNotFoundError as error:
        raise SetupError(f"{folder} is not a whole model: {Path(error.filename or '').name} is missing.") from None
    except (KeyError, ValueError, RuntimeError) as error:
        reason = " ".join(repr(error).split())
        raise SetupError(f"The model in {folder} is damaged or of an unknown kind: {reason}") from None
