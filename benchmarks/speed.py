"""dragoman against CTranslate2: the same model, cores, client and sentences, over HTTP, in alternating rounds."""

import itertools
import json
import os
import random
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Annotated, NamedTuple

import typer

from benchmarks import traffic
from dragoman import DEFAULT_MODEL
from dragoman.files import read_parallel
from dragoman.model import hub
from dragoman.runtime import available_cores
from tests.support.process import Process, Server, free_port

FORCED_LENGTH = 32
PREFIX = "translate English to German: "


class Side(NamedTuple):
    name: str
    server: Process
    options: dict


class Work(NamedTuple):
    label: str
    sentences: tuple
    """In a round, on the CPU and on a GPU."""
    measure: object
    """From a side and pairs of sentences to a figure."""
    batch_sizes: tuple
    unit: str = "sentences/s"

    def merit(self, figure):
        return 1 / figure if self.unit == "ms" else figure


def bulk(side, pairs, beam_size):
    body = {"text": [text for text, _ in pairs], "beam_size": beam_size} | side.options
    return len(pairs) / traffic.closed_loop(side.server.url, "/translate", [body])[0]


def one_by_one(side, pairs):
    return [{"text": text, "beam_size": 1} | side.options for text, _ in pairs]


def crowd(side, pairs, clients):
    return len(pairs) / traffic.closed_loop(side.server.url, "/translate", one_by_one(side, pairs), clients)[0]


def tail_latency(side, pairs, rate):
    answers = traffic.open_loop(side.server.url, "/translate", one_by_one(side, pairs), rate)
    return 1000 * quantiles((answer.seconds for answer in answers), n=20)[-1]


def score(side, pairs):
    texts, translations = zip(*pairs, strict=True)
    body = {"text": texts, "translation": translations} | side.options
    body.pop("format", None)
    return len(pairs) / traffic.closed_loop(side.server.url, "/score", [body])[0]


WORKS = {
    "greedy": Work("One request, greedy", (400, 4000), partial(bulk, beam_size=1), (16, 32, 64)),
    "beam": Work("One request, beam 4", (200, 2000), partial(bulk, beam_size=4), (8, 16, 32)),
    "clients": Work("32 clients, greedy", (320, 640), partial(crowd, clients=32), (8, 32)),
    "lone": Work("One client, greedy", (50, 20), partial(crowd, clients=1), (1,)),
    "latency": Work("95th percentile at 70% load", (200, 400), tail_latency, (32,), "ms"),
    "score": Work("/score", (400, 4000), score, (4, 8, 16, 32)),
}


def main(
    text: Annotated[Path | None, typer.Argument(help="English sentences. [default: made-up ones]")] = None,
    translation: Annotated[Path | None, typer.Argument(help="Their German translations.")] = None,
    model: Annotated[str, typer.Option(help="A T5 or Marian model, or `random` for an OPUS-MT shape.")] = DEFAULT_MODEL,
    device: str = "cpu",
    only: Annotated[str, typer.Option(help="Some of these, with commas.")] = ",".join([*WORKS, "transformers"]),
    rounds: int = 3,
    scale: Annotated[float, typer.Option(help="Multiplies the number of sentences in a round.")] = 1,
):
    import ctranslate2

    from tests.support import models

    pairs = list(read_parallel(text, translation)) if text else [(s, s) for s in models.made_up_sentences(20_000)]
    random.Random(0).shuffle(pairs)
    with ExitStack() as stack:
        scratch, options = Path(stack.enter_context(tempfile.TemporaryDirectory())), {"target": "de"}
        if is_random := model == "random":  # Its output means nothing, so it has a fixed length and is not checked.
            shape = models.BASE | {"max_position_embeddings": FORCED_LENGTH}
            sentences = [sentence for pair in pairs for sentence in pair]
            model = models.write_marian(scratch / "random", shape=shape, sentences=sentences, size=58_000, ends=False)
            pairs, options = _that_fit(pairs, model), options | {"format": "raw"}
        folder = hub.locate(str(model))
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(scratch / "peer"))
        peers = [stack.enter_context(peer) for peer in _start_peers(folder, scratch / "peer", device, is_random)]
        arguments = (model, "--device", device, "--cache-dir", scratch / "cache", "--log-level", "warning")
        with Server(*arguments) as first:
            print(f"{_describe_cpu()}, {device}. First start, with export: {first.seconds_to_start:.1f} s")
        ours = Side("dragoman", stack.enter_context(Server(*arguments)), options)
        print(f"Start with a cached bundle: {ours.server.seconds_to_start:.1f} s")
        _compare(ours, peers, itertools.cycle(pairs), only.split(","), rounds, scale, device != "cpu")
        if is_random:
            print(f"Each sentence is {FORCED_LENGTH} target tokens.")
        if "transformers" in only:
            count = int((64 if device == "cpu" else 4096) * scale)
            texts = [text for text, _ in itertools.islice(itertools.cycle(pairs), count)]
            _time_transformers(folder, texts, device, is_random)


def _compare(ours, peers, pairs, names, rounds, scale, on_gpu):
    def draw(count):
        return list(itertools.islice(pairs, max(int(count * scale), 4)))

    print("| Work | dragoman | CTranslate2 | Ratio (range) | The peer's best setting |\n|---|---|---|---|---|")
    sustained = None
    for name in (name for name in WORKS if name in names or (name == "clients" and "latency" in names)):
        work = WORKS[name]
        measure = partial(work.measure, rate=0.7 * sustained) if name == "latency" else work.measure
        settings = itertools.product(peers, (size * (32 if on_gpu else 1) for size in work.batch_sizes))
        sides = [Side(f"{peer.layout}, batch {size}", peer, {"batch_size": size}) for peer, size in settings]
        trial = draw(work.sentences[on_gpu] // 3)
        measure(ours, trial)  # The peer's trials warm it up too.
        finalists = sorted(sides, key=lambda side: work.merit(measure(side, trial)))[-2:]  # A trial is noisy.
        results = []
        for number in range(rounds):
            sample = draw(work.sentences[on_gpu])
            results.append({side.name: measure(side, sample) for side in (ours, *finalists)[:: (-1) ** number]})
        peer = max(finalists, key=lambda side: median(work.merit(found[side.name]) for found in results))
        figures = [(found[ours.name], found[peer.name]) for found in results]
        ratios = [work.merit(mine) / work.merit(theirs) for mine, theirs in figures]
        mine, theirs = map(median, zip(*figures, strict=True))
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {work.label}, {work.unit} | {mine:.1f} | {theirs:.1f} | {spread} | {peer.name} |", flush=True)
        if name == "clients":
            sustained, memory = theirs, (ours.server.resident_megabytes, peer.server.resident_megabytes)
            print("| Resident memory after that, MB | {:.0f} | {:.0f} | | |".format(*memory))


def _start_peers(folder, converted, device, is_random):
    cores, is_t5 = available_cores(), (folder / "spiece.model").exists()
    pieces = folder / ("spiece.model" if is_t5 else "source.spm")
    precision = "int8" if device == "cpu" else "bfloat16" if is_t5 else "float16"
    layouts = [(cores // threads, threads) for threads in sorted({1, min(4, cores), cores})]
    for workers, threads in layouts if device == "cpu" else [(1, 1), (2, 1)]:
        port = free_port()
        settings = (converted, pieces, port, workers, threads, device, precision, FORCED_LENGTH * is_random)
        environment = os.environ | {"PEER_PREFIX": PREFIX * is_t5}
        peer = Process([sys.executable, "-m", "benchmarks.peer", *settings], port, "/docs", env=environment)
        peer.layout = f"{workers} x {threads} threads"
        yield peer


def _that_fit(pairs, folder):
    from sentencepiece import SentencePieceProcessor

    splitter = SentencePieceProcessor(model_file=str(folder / "source.spm"))
    return [pair for pair in pairs if all(len(splitter.encode(side)) < FORCED_LENGTH - 1 for side in pair)]


def _time_transformers(folder, texts, device, is_random):
    import torch
    import transformers

    torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile a plan for each new shape.
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    is_t5 = json.loads((folder / "config.json").read_text())["model_type"] == "t5"
    dtype, size = ("float32", 32) if device == "cpu" else ("bfloat16" if is_t5 else "float16", 1024)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).to(device)

    def translate(some):
        batch = tokenizer([PREFIX * is_t5 + text for text in some], padding=True, return_tensors="pt").to(device)
        limit = FORCED_LENGTH - 1 if is_random else 256
        tokenizer.batch_decode(network.generate(**batch, num_beams=1, max_new_tokens=limit))

    texts = sorted(texts, key=len)
    translate(texts[:size])  # To warm up.
    started = time.perf_counter()
    for first in range(0, len(texts), size):
        translate(texts[first : first + size])
    print(f"transformers `generate`, {dtype}, greedy: {len(texts) / (time.perf_counter() - started):.1f} sentences/s")


def _describe_cpu():
    facts = Path("/proc/cpuinfo").read_text()
    vectors = [name for name in ("avx2", "avx512f", "avx512_vnni", "avx_vnni") if f" {name}" in facts]
    name = re.search(r"model name\s*: (.*)", facts)
    return f"{name[1] if name else 'Unknown CPU'} ({', '.join(vectors)}), {available_cores()} cores"


if __name__ == "__main__":
    typer.run(main)
