"""Options that several commands share."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from dragoman import DEFAULT_MODEL

if TYPE_CHECKING:
    from dragoman import Translator

Models = Annotated[
    list[str] | None,
    Option("--model", "-m", help="A Hugging Face name or folder, a training folder or a bundle. [default: t5-small]"),
]
ServedModels = Annotated[
    list[str] | None, Argument(metavar="[[NAME=]MODEL]...", help="Or DRAGOMAN_MODELS, with commas.")
]
Source = Annotated[str | None, Option("--source", "-s", help="The text's language, or auto.")]
Target = Annotated[str | None, Option("--target", "-t", help="The language to translate into.")]
BeamSize = Annotated[int, Option(min=1, max=16, help="1 is greedy.")]
Format = Annotated[Literal["text", "html", "xml", "raw"], Option("--format", case_sensitive=False)]
Output = Annotated[Path | None, Option("--output", "-o", help="Write here and not to standard output.")]
Resume = Annotated[bool, Option("--resume", help="Go on after the lines that --output holds.")]
Jsonl = Annotated[bool, Option("--jsonl", help="Write each whole result as a line of JSON.")]

Device = Annotated[Literal["auto", "cpu", "cuda"], Option(envvar="DRAGOMAN_DEVICE")]
Precision = Annotated[
    Literal["auto", "int8", "fp32", "fp16", "bf16"],
    Option(envvar="DRAGOMAN_PRECISION", help="auto is int8 on the CPU and 16-bit on CUDA."),
]
Threads = Annotated[int | None, Option(envvar="DRAGOMAN_THREADS", min=1, help="[default: one for each core]")]
CacheDir = Annotated[
    Path | None, Option(envvar="DRAGOMAN_CACHE_DIR", help="For exported bundles. [default: ~/.cache/dragoman]")
]


def served_models(given: list[str] | None) -> list[str]:
    listed = [model.strip() for model in os.environ.get("DRAGOMAN_MODELS", "").split(",") if model.strip()]
    return given or listed or [DEFAULT_MODEL]


def open_translator(
    models: list[str] | None, device: Device, precision: Precision, threads: int | None, cache_dir: Path | None
) -> "Translator":
    from dragoman import Translator
    from dragoman.server.concurrency import tune_interpreter

    if not sys.stderr.isatty():  # A script wants only warnings.
        logging.getLogger("dragoman").setLevel(logging.WARNING)
    opened = Translator(
        models or DEFAULT_MODEL, device=device, precision=precision, threads=threads, cache_dir=cache_dir
    )
    tune_interpreter()
    return opened
