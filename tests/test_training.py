"""Training, on a toy language whose words are English ones backwards."""

import gzip
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

from dragoman import Translator
from dragoman.errors import InvalidInputError
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.families import load_checkpoint
from dragoman.model.families.source import BART_RENAMES
from dragoman.model.network import Transformer
from dragoman.model.training.corpus import PADDING, Corpus, read_pairs
from dragoman.model.training.muon import Muon
from dragoman.model.training.objective import Objective
from dragoman.model.training.state import STATE
from tests.support import models, toy
from tests.support.process import DRAGOMAN, Server, dragoman, wait_until
from tests.support.toy import UNSEEN, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return toy.write_corpus(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """With the norm after, as Marian has it."""
    folder = tmp_path_factory.mktemp("trained")
    train(*data, *toy.RECIPE, "--norm", "after", "--out", folder)
    return folder


def test_train_export_serve_translate(trained):
    with Server(trained) as server:
        results = server.post("/translate", text=UNSEEN).json()["translations"]
    assert sum(result["text"] == toy.translate(text) for text, result in zip(UNSEEN, results, strict=True)) >= 18
    assert any((trained / "logs").glob("events.*"))


def test_in_marians_layout_transformers_and_dragoman_translate_alike(trained, tmp_path):
    checkpoint = Checkpoint.load(trained)
    config, vocabulary = checkpoint.config, checkpoint.tokenizer.vocabulary
    pieces = ["<pad>" if piece == "<s>" else piece for piece in vocabulary.pieces]
    models.write_marian_tokenizer(tmp_path, (trained / "source.spm").read_bytes(), pieces, "en", "de")
    shape = {"d_model": 128, "layers": 4, "attention_heads": 4, "ffn_dim": 256, "max_position_embeddings": 256}
    special = {"pad_token_id": vocabulary.start_id, "decoder_start_token_id": vocabulary.start_id}
    network = transformers.MarianMTModel(
        models.marian_config(len(pieces), shape, activation_function="relu", **special)
    )
    for name in config.weight_shapes():
        theirs = name
        for pattern, replacement in BART_RENAMES:
            theirs = re.sub(pattern, replacement, theirs)
        network.get_parameter(theirs.split("|")[0]).data.copy_(torch.tensor(checkpoint.weight(name)))
    network.eval().save_pretrained(tmp_path)

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    output = network.generate(**tokenizer(UNSEEN, padding=True, return_tensors="pt"), max_new_tokens=30)
    with Translator(tmp_path, device="cpu", precision="fp32", cache_dir=tmp_path / "cache") as translator:
        found = [one["text"] for one in translator.translate(UNSEEN, format="raw", beam_size=1)["translations"]]
    assert found == tokenizer.batch_decode(output, skip_special_tokens=True)
    assert sum(map(str.__eq__, found, map(toy.translate, UNSEEN))) >= 18


def assert_same_weights(one, other, **tolerance):
    one, other = Checkpoint.load(one), Checkpoint.load(other)
    for name in one.config.weight_shapes():
        np.testing.assert_allclose(one.weight(name), other.weight(name), **tolerance)


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path):
    command = [*data, "--preset", "tiny", "--steps", "40", "--batch-tokens", "200", "--validations", "4", "--out"]
    train(*command, tmp_path / "whole")
    with subprocess.Popen([*DRAGOMAN, *command, tmp_path / "killed"]) as process:
        wait_until((tmp_path / "killed" / STATE).exists, seconds=120)
        process.kill()
    assert re.search(r"Resuming after step [123]0", train(*command, tmp_path / "killed"))
    assert_same_weights(tmp_path / "whole", tmp_path / "killed", rtol=0)
    assert "other settings" in dragoman(*command, tmp_path / "killed", "--seed", 2).stderr


DRAGOMAN_LEAVING_NO_GROUP = """
import pathlib, runpy
try:
    runpy.run_module("dragoman", run_name="__main__")
finally:
    threads = [name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in thread for thread in threads), f"these can abort the process as it exits: {threads}"
"""


def test_two_processes_learn_what_one_does_in_two_passes(data, marian, tmp_path):
    command = [*data, "--from", marian, "--steps", "6", "--dropout", "0", "--precision", "fp32", "--validations", "1"]
    train(*command, "--accumulate", 2, "--out", tmp_path / "one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    (script := tmp_path / "rank.py").write_text(DRAGOMAN_LEAVING_NO_GROUP)
    subprocess.run([*torchrun, "--nproc-per-node", "2", script, *command, "--out", tmp_path / "two"], check=True)
    assert_same_weights(tmp_path / "one", tmp_path / "two", atol=3e-4)
    name = "decoder.layers.0.feed_forward.up.weight"
    one, two, start = (load_checkpoint(folder).weight(name) for folder in (tmp_path / "one", tmp_path / "two", marian))
    assert np.abs(one - two).mean() < np.abs(one - start).mean() / 100


def test_lora_changes_only_linear_layers_and_by_a_low_rank(data, marian, tmp_path):
    log = train(
        *data, "--from", marian, "--lora", "--lora-rank", 2, "--steps", 30, "--validations", 2, "--out", tmp_path
    )
    first, last = map(float, re.findall(r"valid loss ([\d.]+)", log))
    before, after = load_checkpoint(marian), load_checkpoint(tmp_path)
    change = {name: after.weight(name) - before.weight(name) for name in before.config.weight_shapes()}
    assert (last < first, after.config, change["embedding.weight"].any()) == (True, before.config, False)
    assert np.linalg.matrix_rank(change["decoder.layers.1.feed_forward.up.weight"], tol=1e-5) == 2


def test_the_loss_and_its_gradients_are_pytorchs_own(marian):
    network = Transformer.from_checkpoint(load_checkpoint(marian))
    source, target = torch.tensor([[5, 6, 0], [7, 0, PADDING]]), torch.tensor([[2, 8, 9, 0], [2, 4, 0, PADDING]])
    logits = network(source.clamp(min=0), source != PADDING, target[:, :-1])
    settings = {"ignore_index": PADDING, "label_smoothing": 0.1, "reduction": "sum"}
    losses = (
        Objective(network, 1, 0.1)(source, target)[0],
        torch.nn.functional.cross_entropy(logits.mT, target[:, 1:], **settings),
    )
    ours, theirs = ((loss, torch.autograd.grad(loss, list(network.parameters()))) for loss in losses)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def test_muon_moves_as_pytorchs_own():
    random = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=random) / 10 for shape in [(16, 32), (16, 32), (32, 16)]]
    ours, theirs = ([matrix.clone() for matrix in start] for _ in range(2))
    optimizers = Muon(ours, 0.5), torch.optim.Muon(theirs, 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for group in optimizers[0].param_groups:
        group["lr"] = 0.1
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = other.grad = torch.randn(one.shape, generator=random)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.004, rtol=0)  # Theirs is in bf16. Weights move by about 0.05.


def test_files_as_people_save_them_give_the_same_pairs(tmp_path):
    (tmp_path / "c.EN").write_bytes("\ufeffone\tcat\r\ntwo\u2028dogs\r\n\r\n".encode())
    (tmp_path / "c.de.gz").write_bytes(gzip.compress(b"eine Katze\nzwei Hunde"))
    assert list(read_pairs(tmp_path / "c", "en", "de")) == [("one cat", "eine Katze"), ("two dogs", "zwei Hunde")]
    (tmp_path / "c.fr").write_text("a\nb\nc\nd\n")
    with pytest.raises(InvalidInputError, match=r"has 3 lines .* has 4"):
        list(read_pairs(tmp_path / "c", "en", "fr"))


def test_harmful_pairs_are_counted(marian, caplog):
    tokenizer = load_checkpoint(marian).tokenizer
    pairs = [("ba", "ko"), ("", "ko"), ("7" * 99, "7" * 99), ("7", "7" * 40)]
    with caplog.at_level(logging.INFO):
        Corpus.encode("c", iter(pairs), tokenizer, tokenizer.prompt("en", "de"), 64, held_out={"ba"})
    assert "1 pairs kept; left out: 1 empty, 1 overlong, 1 unequal in length" in caplog.text
    assert "1 validation sentences also occur" in caplog.text
