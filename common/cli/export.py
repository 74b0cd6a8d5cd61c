"""dragoman export"""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dragoman.cli import options
from dragoman.errors import SetupError

log = logging.getLogger(__name__)


def export(
    model: Annotated[str, Argument(help="A Hugging Face name or folder, or a training folder.")],
    out: Annotated[Path, Option(help="The bundle's folder.")],
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
) -> None:
    """Write a model as a bundle, for any device on any machine."""
    from dragoman.bundle import is_bundle
    from dragoman.export import exporter
    from dragoman.model import hub
    from dragoman.model.families import load_checkpoint
    from dragoman.server.loading import Loader, default_name

    if is_bundle(folder := hub.locate(model)):
        raise SetupError(f"{model} is a bundle already. Export from the model that it was made of.")
    loader = Loader(device, precision, threads)
    chosen = loader.chosen_device, loader.precision_for(folder)
    exporter.export(load_checkpoint(folder), default_name(model), out, *chosen, loader.threads)
    log.info("Wrote a bundle for %s in %s to %s", *chosen, out)
