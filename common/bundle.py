"""The bundle: the only contract between export and the server. docs/models.md describes the format."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dragoman.errors import SetupError
from dragoman.files import checksum
from dragoman.tokenizer import Tokenizer

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
WEIGHTS = "weights.bin"
CANDIDATES = 16
"""How many next tokens a decode step offers for each row, which is also the widest beam."""

Device = Literal["cpu", "cuda"]
Precision = Literal["int8", "fp32", "fp16", "bf16"]


class CacheShape(BaseModel, frozen=True):
    layers: int
    heads: int
    head_size: int
    capacity: int
    """The most tokens in a source or a target."""

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def names(self, kind: Literal["self", "cross"]) -> list[str]:
        """The step graph's inputs for one kind of attention: a key and a value plane for each layer."""
        return [f"{kind}_{part}.{layer}" for layer in range(self.layers) for part in ("key", "value")]


class Table(BaseModel, frozen=True):
    """An fp32 matrix's place in the weight file."""

    offset: int
    shape: tuple[int, int]


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    name: str
    device: Device
    precision: Precision
    cache: CacheShape
    screening_rank: int | None
    """The rank of the approximation that picks a step's candidates, if one was accurate enough."""
    alignment_heads: list[tuple[int, int]]
    """The (layer, head) pairs whose cross-attention follows the words."""
    tables: dict[str, Table]
    """The embeddings, which sessions on the CPU share."""
    checksums: dict[str, str]
    """The SHA-256 of every other file."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Reads the manifest and checks every file against it."""
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise SetupError(f"The bundle in {folder} was written by a newer dragoman. Upgrade dragoman.")
            manifest = Manifest.model_validate(fields)
        except (ValueError, KeyError, TypeError):
            raise SetupError(f"The bundle in {folder} has a damaged {MANIFEST}. Export the model again.") from None
        for name, expected in manifest.checksums.items():
            if not (folder / name).is_file() or checksum(folder / name) != expected:
                raise SetupError(f"The bundle in {folder} has a damaged or missing {name}. Export the model again.")
        return cls(folder, manifest)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.load(self.folder)


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()
