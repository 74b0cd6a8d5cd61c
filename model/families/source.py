"""What the importers share: a Hugging Face folder, and the renaming of its weights."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from dragoman import languages
from dragoman.errors import SetupError, UnsupportedLanguageError
from dragoman.model import hub
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import ModelConfig
from dragoman.model.tensors import TensorFiles
from dragoman.tokenizer import Tokenizer

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh", "swish": "swish", "silu": "swish"}
Renames = Sequence[tuple[str, str]]
"""Substitutions that turn our weight names into a family's, in order. A `|` in the result separates alternatives."""


class Source:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config: dict[str, Any] = json.loads(self.read("config.json"))

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def optional_json(self, name: str) -> dict[str, Any]:
        return json.loads(self.read(name)) if (self.folder / name).exists() else {}

    @cached_property
    def tensors(self) -> TensorFiles:
        if not (paths := hub.weight_files(self.folder)):
            raise SetupError(f"{self.folder} is not a whole model: it needs {' or '.join(hub.WEIGHT_FILES)}.")
        return TensorFiles(paths)

    def checkpoint(self, config: ModelConfig, tokenizer: Tokenizer, renames: Renames) -> Checkpoint:
        stored_as = {}
        for name in config.weight_shapes():
            renamed = name
            for pattern, replacement in renames:
                renamed = re.sub(pattern, replacement, renamed)
            stored_as[name] = renamed.split("|")
        return Checkpoint(config, tokenizer, self.tensors.reader(stored_as, config))


def sentencepiece_pieces(model: bytes) -> list[str]:
    splitter = SentencePieceProcessor(model_proto=model)
    return splitter.id_to_piece(list(range(len(splitter))))


def piece_list(ids: Mapping[str, int], size: int) -> list[str]:
    """The pieces in order of id. A model may have more rows than pieces; those are empty."""
    pieces = {id_: piece for piece, id_ in ids.items()}
    return [pieces.get(id_, "") for id_ in range(size)]


def language_tokens(pieces: Iterable[str], pattern: str) -> dict[str, int]:
    """The ids of the pieces that match, by the language code in the pattern's group."""
    found: dict[str, int] = {}
    for id_, match in enumerate(map(re.compile(pattern).fullmatch, pieces)):
        if match and (code := language_code(match[1])):
            found.setdefault(code, id_)
    return found


def language_code(name: str) -> str | None:
    try:
        return languages.normalize(name)
    except UnsupportedLanguageError:
        return None


def control_ids(pieces: Sequence[str], *known: int) -> list[int]:
    return sorted({*known, *(id_ for id_, piece in enumerate(pieces) if not piece)})


def bart_config(source: Source, **differences: Any) -> ModelConfig:
    """Marian and M2M100 both describe themselves in BART's terms."""
    config = source.config
    for field in ("attention_heads", "ffn_dim"):
        if config[f"encoder_{field}"] != config[f"decoder_{field}"]:
            raise SetupError(f"The encoder and decoder in {source.folder} differ in {field}, which is not supported.")
    return ModelConfig(
        encoder_layers=config["encoder_layers"],
        decoder_layers=config["decoder_layers"],
        width=config["d_model"],
        heads=config["encoder_attention_heads"],
        head_size=config["d_model"] // config["encoder_attention_heads"],
        feed_forward_width=config["encoder_ffn_dim"],
        max_length=config["max_position_embeddings"],
        activation=ACTIVATIONS[config["activation_function"]],  # type: ignore[arg-type]
        scale_embeddings=config["scale_embedding"],
        tied_output=config.get("tie_word_embeddings", True),
        **differences,
    )


BART_RENAMES: Renames = (
    (r"^(encoder|decoder)\.norm", r"\1.layer_norm"),
    (r"^(encoder|decoder)", r"model.\1"),
    ("feed_forward_norm", "final_layer_norm"),
    ("attention_norm", "attention_layer_norm"),
    ("self_attention", "self_attn"),
    ("cross_attention", "encoder_attn"),
    (r"\.(?:(q)uery|(k)ey|(v)alue|(out))\.", r".\1\2\3\4_proj."),
    (r"feed_forward\.up", "fc1"),
    (r"feed_forward\.down", "fc2"),
    (r"^embedding.*", "model.shared.weight|model.decoder.embed_tokens.weight|lm_head.weight"),
    (r"^source_embedding", "model.encoder.embed_tokens"),
    (r"^output\.", "lm_head."),
    (r"^output_bias", "final_logits_bias"),
)
