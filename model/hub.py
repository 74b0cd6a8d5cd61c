"""Finds a model's files, in a folder or on the Hugging Face hub."""

import json
import sys
from pathlib import Path

from dragoman.errors import SetupError
from dragoman.model import checkpoint
from dragoman.tokenizer import Tokenizer

DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "target_vocab.json",
)
SENTENCEPIECE_MODELS = ("spiece.model", "sentencepiece.bpe.model", "source.spm", "target.spm")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # In order of preference.


def locate(model: str) -> Path:
    """The folder for a path or a hub name (`NAME@REVISION`). The network is used only if nothing whole is cached."""
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    from huggingface_hub import close_session, snapshot_download  # Slow to import, and a folder does not need it.
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = model.partition("@")
    if not sys.stderr.isatty():
        disable_progress_bars()

    def fetch(weights: str, cached: bool) -> Path:
        stem, _, suffix = weights.partition(".")
        wanted = [*DESCRIPTIONS, *SENTENCEPIECE_MODELS, weights, f"{weights}.index.json", f"{stem}-*.{suffix}"]
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=wanted, local_files_only=cached))

    for cached in (True, False):
        for weights in WEIGHT_FILES:
            try:
                folder = fetch(weights, cached)
            except Exception as error:  # The hub's client lets its HTTP library's errors through.
                if cached:
                    continue
                reason = str(error).strip().partition("\n")[0]
                raise SetupError(
                    f"{model} is not a folder, and could not be downloaded from Hugging Face. "
                    f"Check the name and the network. ({reason})"
                ) from None
            finally:
                if not cached:  # The whole process shares that client, so it is left alone unless it was used.
                    close_session()  # Or its idle connections would stay open as long as the server runs.
            if weight_files(folder) and any((folder / file).exists() for file in SENTENCEPIECE_MODELS):
                return folder
    raise SetupError(f"{model} has no SentencePiece model or no weights. docs/models.md lists what can be imported.")


def weight_files(folder: Path) -> list[Path]:
    """The file or the shards in the best format that is there whole."""
    for name in WEIGHT_FILES:
        index = folder / f"{name}.index.json"
        shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {name}
        paths = [folder / Path(shard).name for shard in sorted(shards)]
        if all(path.exists() for path in paths):
            return paths
    return []


def model_files(folder: Path) -> list[Path]:
    """Every file that an import reads."""
    names = (checkpoint.CONFIG, checkpoint.WEIGHTS, *Tokenizer.FILES, *DESCRIPTIONS, *SENTENCEPIECE_MODELS)
    return [folder / name for name in names if (folder / name).exists()] + weight_files(folder)
