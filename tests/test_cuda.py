"""The real CUDA provider over stand-in libraries, which log every call and compute nothing."""

import os
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from dragoman.model import hub
from dragoman.model.families import load_checkpoint
from dragoman.model.network import Transformer
from dragoman.server.engine.cuda import FEW_SOURCES
from dragoman.server.engine.pool import COPY_CELLS, LIBRARY_BYTES, STEP_ROWS
from tests.support.process import Server, dragoman
from tests.support.text import SENTENCES

STEP_LAUNCHES = {"fp16": 57, "bf16": 133, "fp32": 133}  # The tiny Marian model in fp16, and t5-small in the others.


@pytest.fixture(scope="module")
def fake_cuda(tmp_path_factory):
    if not find_spec("nvidia") or not find_spec("nvidia.cu13"):
        pytest.skip("needs nvidia-cuda-runtime's headers")
    folder = tmp_path_factory.mktemp("fake_cuda")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["bash", Path(__file__).parent / "fake_cuda/build.sh", folder], check=True, env={"PATH": path})
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "DRAGOMAN_DEVICE": "cuda"}


@pytest.mark.parametrize(
    ("family", "capability", "precision"),
    [("marian", "90", "fp16"), ("marian", "75", "fp16"), ("t5", "90", "bf16"), ("t5", "75", "fp32")],
)
def test_steps_are_captured_cleanly_and_then_only_replayed(fake_cuda, marian, tmp_path, family, capability, precision):
    log, model = tmp_path / "calls", marian if family == "marian" else "google-t5/t5-small"
    environment = fake_cuda | {"FAKE_CUDA_LOG": str(log), "FAKE_CUDA_SM": capability}
    with Server(model, "--gpu-memory", 3.5 if family == "t5" else 0.6, env=environment) as server:
        (info,) = server.client.get("/models").json()["models"]
        assert (info["device"], info["precision"]) == ("cuda", precision)
        assert server.metric("model_info", device="cuda", precision=precision) == 1
        rows = int(re.search(r"gets (\d+) rows", server.log)[1])
        at_start = log.read_text()
        assert server.post("/translate", text=SENTENCES[:3], target="de", format="raw", beam_size=2).is_success
        short = log.read_text().removeprefix(at_start)
        assert server.post("/translate", text=SENTENCES[0], target="de", alignment=True).is_success
        # In `raw` the made-up output is aligned whatever it is. Many sources take another way through the encoder.
        assert server.post("/translate", text=["One."] * 40, target="de", format="raw", alignment=True).is_success
        assert server.post("/score", text="One.", translation="Eins.", target="de").is_success
        serving, steps = log.read_text().removeprefix(at_start), server.metric("step_rows_count")
        server_log = server.log

    captures = re.findall(r"BEGIN_CAPTURE\n((?:C .*\n)*)", at_start)  # A call inside a capture is marked C.
    buckets = STEP_ROWS.index(rows) + 1
    assert len(captures) == len(FEW_SOURCES) + 2 * len(COPY_CELLS) + buckets
    for capture in captures:
        calls = Counter(re.sub(r"^C |(KERNEL|MEMSET) .*| \d+$", r"\1", line) for line in capture.splitlines())
        assert set(calls) <= {"KERNEL", "MEMSET", "MEMCPY device->device"}, calls
        assert calls.total() <= STEP_LAUNCHES[precision], calls
    assert "BEGIN_CAPTURE" not in serving
    # Each replay is waited for, since the host then reads and writes the memory that it used.
    assert re.fullmatch(r"(- GRAPH_LAUNCH .*\n- SYNC stream\n)+", short), "a short sentence needs only replays"
    assert "onnxruntime" not in server_log
    taken = sum(map(int, re.findall(r"MALLOC device (\d+)", at_start + serving)))
    assert taken + LIBRARY_BYTES < float(re.search(r"in about (\S+) GiB", server_log)[1]) * 2**30
    step_graphs = list(dict.fromkeys(re.findall(r"GRAPH_LAUNCH .*\n", at_start)))[-buckets:]
    assert sum(map(serving.count, step_graphs)) == steps > 0


def test_what_cannot_fit_fails_at_the_start(fake_cuda, marian):
    done = dragoman("serve", marian, "--port", 0, "--gpu-memory", 64, env=fake_cuda)
    assert done.returncode == 1
    assert "more than is free" in done.stderr.splitlines()[-1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_never_falls_back_silently():
    done = dragoman("serve", "--device", "cuda", "--port", 0)
    assert done.returncode == 1
    assert re.fullmatch(r"error: CUDA .*\n", done.stderr)


def test_t5_stays_in_the_range_of_bf16_and_is_refused_fp16(tmp_path):
    checkpoint, peaks = load_checkpoint(hub.locate("google-t5/t5-small")), []
    network, tokenizer = Transformer.from_checkpoint(checkpoint), checkpoint.tokenizer
    for module in network.modules():
        module.register_forward_hook(lambda _, __, output: peaks.append(output.abs().max().item()))
    source = torch.tensor([[*tokenizer.prompt("en", "de").encoder, *tokenizer.source.encode(SENTENCES[3]), 1]])
    target = torch.tensor([[0, *tokenizer.target.encode("Der Bürgermeister eröffnete die neue Brücke.")]])
    with torch.no_grad():
        network(source, source > 0, target)
    assert torch.finfo(torch.float16).max / 4 < max(peaks) < torch.finfo(torch.bfloat16).max ** 0.5
    done = dragoman("export", "google-t5/t5-small", "--out", tmp_path, "--device", "cuda", "--precision", "fp16")
    assert "overflow fp16" in done.stderr
