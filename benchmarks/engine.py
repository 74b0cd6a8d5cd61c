"""Where the engine's time goes: the host's work in a step, the share that holds the GIL, and the arithmetic's limit."""

import asyncio
import itertools
import tempfile
import time
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import typer

from dragoman import DEFAULT_MODEL, Translator, runtime
from dragoman.bundle import CANDIDATES
from dragoman.export.graph import Graph, WeightFile
from dragoman.export.quantize import Int8Matrix
from dragoman.files import read_lines
from dragoman.server.engine.jobs import Lane, Observer, Ticket, Translate
from dragoman.server.engine.ledger import Ledger
from dragoman.server.engine.queue import WorkQueue
from dragoman.server.engine.worker import Worker


class IdleRunner:
    """Does nothing, but hands out made-up candidates with which beams fork and sentences end after 30 steps or so."""

    rows = 256

    def __init__(self, end_id):
        random = np.random.default_rng(0)
        log_probs = -random.exponential(1.5, (100, self.rows, CANDIDATES)).cumsum(axis=2)
        ids = random.integers(10, 30_000, log_probs.shape)
        ids[..., 0][random.random(ids.shape[:2]) < 1 / 30] = end_id
        self._candidates = itertools.cycle(np.concatenate([log_probs, ids], axis=2).astype(np.float32))
        self.times = []

    def step(self, inputs):
        self.times.append((time.perf_counter(), len(inputs)))
        return next(self._candidates)[: len(inputs)]

    def load(self, *_, **__):
        pass

    move = rest = load


def host_work(bundle, beam_size):
    runner, ledger = IdleRunner(bundle.tokenizer.vocabulary.end_id), Ledger(1, Observer())
    backend = SimpleNamespace(bundle=bundle, rows=runner.rows, group_tokens=2048, runner=lambda: runner)
    job, queue = Translate([5] * 30, (0,), 100, beam_size), WorkQueue(ledger)

    async def run():
        for _ in range(12_000 // beam_size):
            entry = ledger.enter(job.rows)
            queue.put(0, Lane("model", Translate, False), Ticket(entry.number, job))
        Worker(queue, {"model": backend}, ledger, is_first=True).start()
        await entry.future

    asyncio.run(run())
    times, rows = np.array(runner.times[20:-100]).T
    print(f"Host work at beam {beam_size}: {1000 * np.diff(times).mean():.2f} ms a step of {rows.mean():.0f} rows")


def product_limit():
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "weights").open("wb") as file:
            graph = Graph("product", WeightFile(file))
            x, matrix = graph.input("x", np.float32, [None, 512]), np.ones((512, 2048), np.float32)
            graph.output("y", Int8Matrix(graph, "matrix", lambda: matrix).with_fixed_scale(x, 1))
            graph.save()
        session, feed, times = runtime.open_on_cpu(Path(folder, "product.onnx"), 1), {"x": matrix[:192, :512]}, []
    for _ in range(100):
        started = time.perf_counter()
        runtime.run(session, feed)
        times.append(time.perf_counter() - started)
    print(f"int8 products alone: {2 * 192 * matrix.size / median(times) / 1e9:.0f} GOP/s a core")


def python_share(translator, texts, beam_size):
    """All that is not inside ONNX Runtime's `run` is taken to hold the GIL."""
    inside = []

    def timed(run):
        def wrapped(*arguments):
            started = time.thread_time()
            result = run(*arguments)
            inside.append(time.thread_time() - started)
            return result

        return wrapped

    session = runtime.InferenceSession
    plain = session.run, session.run_with_iobinding
    session.run, session.run_with_iobinding = map(timed, plain)
    started = time.process_time()
    usage = translator.translate(texts, "de", beam_size=beam_size)["usage"]
    seconds, (session.run, session.run_with_iobinding) = time.process_time() - started, plain
    share = 1 - sum(inside) / seconds
    print(f"Beam {beam_size}: {seconds:.1f} s for {usage}; the GIL is held for {share:.1%}: {1 / share:.0f} cores")


def main(text: Path, model: str = DEFAULT_MODEL):
    product_limit()
    with Translator(model, device="cpu", threads=1) as translator:
        texts = list(itertools.islice(read_lines(text), 200))
        translator.translate(texts[:5], "de")
        for beam_size in (1, 4):
            host_work(translator.bundles[translator.models()[0]["name"]], beam_size)
            python_share(translator, texts, beam_size)


if __name__ == "__main__":
    typer.run(main)
