"""Keeps exported bundles, so that a model is exported once."""

import logging
import os
from pathlib import Path

from filelock import FileLock
from xxhash import xxh3_128

from dragoman.bundle import Bundle, Device, Precision
from dragoman.errors import SetupError
from dragoman.files import checksum, remove_drafts
from dragoman.model import hub
from dragoman.runtime import release_freed_memory

log = logging.getLogger(__name__)


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dragoman"


def cached_bundle(
    source: Path, name: str, device: Device, precision: Precision, threads: int, cache_dir: Path
) -> Bundle:
    """The bundle for the checkpoint in `source`. Of two processes that need it at once, one exports and one waits."""
    folder = cache_dir / f"{device}-{precision}-{_key(source)}"
    try:
        return Bundle.open(folder)
    except (FileNotFoundError, SetupError):
        cache_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        try:
            return Bundle.open(folder)
        except SetupError:
            log.warning("The cached bundle in %s is damaged; exporting it again", folder)
        except FileNotFoundError:
            log.info("Exporting %s for %s in %s; this happens once", name, device, precision)
        from dragoman.export.exporter import export  # onnx is slow to import, and a cached start does not need it.
        from dragoman.model.families import load_checkpoint

        remove_drafts(folder)
        export(load_checkpoint(source), name, folder, device, precision, threads)
        release_freed_memory()
        return Bundle.open(folder)


def _key(source: Path) -> str:
    """Covers the model's files, and the code that reads and exports them. SHA-256 would slow every start."""
    export, model = Path(__file__).parent, Path(hub.__file__).parent
    code = sorted([*export.glob("*.py"), *model.glob("*.py"), *model.glob("families/*.py")])
    checksums = (checksum(path, xxh3_128) for path in (*hub.model_files(source), *code))
    return xxh3_128("".join(checksums).encode()).hexdigest()
