"""dragoman prepare"""

import logging

from dragoman.cli import options

log = logging.getLogger(__name__)


def prepare(
    models: options.ServedModels = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Download and export models into the cache, so that `serve` needs neither the network nor torch."""
    from dragoman.server.loading import Loader

    bundles = Loader(device, precision, threads, cache_dir).load_all(options.served_models(models))
    log.info("Ready to serve %s", ", ".join(bundles))
