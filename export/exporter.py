"""Writes a bundle: calibrate, write the graphs, check them, and only then put the folder in place."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from dragoman import runtime
from dragoman.bundle import MANIFEST, WEIGHTS, CacheShape, Device, Manifest, Precision
from dragoman.errors import SetupError
from dragoman.export.balancing import fit_caches, smooth_inputs
from dragoman.export.calibration import GREEDY_BATCHES, Calibration, calibrate
from dragoman.export.graph import WeightFile
from dragoman.export.graphs import GraphWriter
from dragoman.export.output import OutputLayer
from dragoman.export.screening import fit_screen
from dragoman.files import atomic_folder, checksum
from dragoman.model.checkpoint import Checkpoint

MAX_CAPACITY = 512
MAX_DRIFT = 0.5
"""The mean change in a token's log-probability from fp32, beyond which a bundle is broken and not merely rounded."""


def export(checkpoint: Checkpoint, name: str, folder: Path, device: Device, precision: Precision, threads: int) -> None:
    config = checkpoint.config
    capacity = min(config.max_length, MAX_CAPACITY) // 16 * 16
    cache = CacheShape(layers=config.decoder_layers, heads=config.heads, head_size=config.head_size, capacity=capacity)
    progress = tqdm(desc=f"Exporting {name}", total=4, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}")
    with progress, atomic_folder(folder, MANIFEST) as draft:
        # A screen is fitted to a number of states that grows with the width.
        sampled = max(config.width // 100 - GREEDY_BATCHES, 0) if precision == "int8" else 0
        calibration = calibrate(checkpoint, cache, draft, threads, sampled)
        progress.update()

        output, screen = OutputLayer(checkpoint, calibration.states), None
        if precision == "int8":
            checkpoint = smooth_inputs(fit_caches(checkpoint, calibration.cache_peaks), calibration.input_sizes)
            held_out, states = np.split(calibration.states, [len(calibration.states) // 4])
            screen = fit_screen(output, states, held_out)
        progress.update()

        with (draft / WEIGHTS).open("wb") as file:
            writer = GraphWriter(checkpoint, device, precision, cache, WeightFile(file))
            writer.encoder()
            writer.step(screen or output)
            writer.score(output)
            writer.align(calibration.alignment_heads)
            if device == "cuda":
                writer.copy()
        checkpoint.tokenizer.save(draft)
        progress.update()

        if precision in ("int8", "fp32"):  # The CPU has no 16-bit kernels to check with.
            _check(draft, calibration, threads)
        manifest = Manifest(
            name=name,
            device=device,
            precision=precision,
            cache=cache,
            screening_rank=screen.rank if screen else None,
            alignment_heads=calibration.alignment_heads,
            tables=writer.weights.tables("embedding.weight", "source_embedding.weight", output.weight_name),
            checksums={path.name: checksum(path) for path in sorted(draft.iterdir())},
        )
        (draft / MANIFEST).write_text(manifest.model_dump_json(indent=2))


def _check(folder: Path, calibration: Calibration, threads: int) -> None:
    (log_probs,) = runtime.run(
        runtime.open_on_cpu(folder / "score.onnx", threads), runtime.pack_pairs(calibration.pairs)
    )
    drift = np.abs(log_probs - calibration.log_probs).mean()
    if not drift < MAX_DRIFT:  # NaN fails too.
        raise SetupError(
            f"The exported model is off by {drift:.2f} in log-probability a token. "
            "Try --precision fp32; if that fails too, the weights are damaged."
        )
