"""From what a user calls a model to an open bundle."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from dragoman.bundle import Bundle, Device, Precision, is_bundle
from dragoman.errors import SetupError
from dragoman.export.cache import cached_bundle, default_cache_dir
from dragoman.model import hub
from dragoman.runtime import available_cores
from dragoman.server.engine import cards

log = logging.getLogger(__name__)

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "int8", "fp32", "fp16", "bf16"]
PRECISIONS = {"cpu": ("int8", "fp32"), "cuda": ("fp16", "bf16", "fp32")}


class Loader:
    def __init__(
        self, device: DeviceChoice, precision: PrecisionChoice, threads: int | None, cache_dir: Path | None = None
    ) -> None:
        self.device, self.precision = device, precision
        self.threads, self.cache_dir = threads or available_cores(), cache_dir or default_cache_dir()

    def load_all(self, models: Sequence[str]) -> dict[str, Bundle]:
        """By name. Each model is `MODEL` or `NAME=MODEL`."""
        bundles: dict[str, Bundle] = {}
        for model in models:
            name, _, rest = model.partition("=")
            name, model = (name, rest) if rest and not Path(model).exists() else ("", model)
            folder = hub.locate(model)
            bundle = self._open(folder) if is_bundle(folder) else self._export(folder, default_name(model))
            name = name or (bundle.manifest.name if is_bundle(folder) else default_name(model))
            if name in bundles:
                raise SetupError(f"Two models are called {name}. Name them: NAME=MODEL.")
            bundles[name] = bundle
        if len({bundle.manifest.device for bundle in bundles.values()}) != 1:
            raise SetupError("Give at least one model, and all for one kind of device. Export them with one --device.")
        return bundles

    @cached_property
    def chosen_device(self) -> Device:
        if self.device != "auto":
            return self.device
        if self.precision == "int8":
            return "cpu"
        try:
            log.info("Using CUDA: found %s", ", ".join(map(str, cards.find())))
        except SetupError as reason:
            log.info("Using the CPU. %s", reason)
            return "cpu"
        return "cuda"

    def precision_for(self, folder: Path) -> Precision:
        device = self.chosen_device
        if self.precision not in ("auto", *PRECISIONS[device]):
            raise SetupError(
                f"{self.precision} does not run on {device}. Choose from: {', '.join(PRECISIONS[device])}."
            )
        if device == "cpu":
            return "int8" if self.precision == "auto" else self.precision
        from dragoman.model.families import outgrows_fp16  # Slow to import, and a start on the CPU does not need it.

        if self.precision == "auto":
            return ("bf16" if _cards_have_bf16() else "fp32") if outgrows_fp16(folder) else "fp16"
        if self.precision == "fp16" and outgrows_fp16(folder):
            raise SetupError("This model's numbers overflow fp16. Use --precision bf16, or fp32 on an older card.")
        return self.precision

    def _export(self, folder: Path, name: str) -> Bundle:
        return cached_bundle(folder, name, self.chosen_device, self.precision_for(folder), self.threads, self.cache_dir)

    def _open(self, folder: Path) -> Bundle:
        bundle = Bundle.open(folder)
        device, precision = bundle.manifest.device, bundle.manifest.precision
        if self.device not in ("auto", device) or self.precision not in ("auto", precision):
            raise SetupError(f"The bundle in {folder} is for {device} in {precision}. Ask for that, or export again.")
        return bundle


def _cards_have_bf16() -> bool:
    try:
        return all(card.has_bf16 for card in cards.find())
    except SetupError:  # An export for another machine.
        return True


def default_name(model: str) -> str:
    """A folder's path is nobody's business but the operator's."""
    path = Path(model).expanduser()
    return path.resolve().name if path.is_dir() else model
