"""The exported graphs and the engine against the PyTorch network, in the form for the CPU and in that for CUDA."""

from functools import partial

import numpy as np
import psutil
import pytest
import torch

from dragoman import runtime
from dragoman.export import output
from dragoman.export.graph import Graph, WeightFile
from dragoman.export.quantize import Int8Matrix, quantize_columns
from dragoman.model.network import Transformer
from dragoman.model.training.vocabulary import START_ID
from dragoman.server.engine.cpu import CACHE_GRAIN, CpuBackend
from dragoman.server.engine.jobs import Align, Score, Translate
from tests.support import models, networks
from tests.support.engine import decode, open_backend, score
from tests.support.networks import draw_jobs, log_probs


@pytest.fixture(scope="module", params=networks.VARIANTS)
def checkpoint(request):
    return networks.draw_checkpoint(request.param)


@pytest.mark.parametrize(("device", "part_width"), [("cpu", 80), ("cpu", 30), ("cuda", 80)])
def test_fp32_gives_the_networks_results(checkpoint, tmp_path, monkeypatch, device, part_width):
    monkeypatch.setattr(output, "PART_WIDTH", part_width)  # The vocabulary is whole, or in three uneven parts.
    backend, network = open_backend(checkpoint, tmp_path, device, "fp32"), Transformer.from_checkpoint(checkpoint)
    jobs, pairs = draw_jobs(40), []
    for job, hypotheses in zip(jobs, decode(backend, jobs), strict=True):
        for tokens, log_prob, _ in hypotheses[:3]:
            wanted = log_probs(network, job.source, [*job.prompt, *tokens], [START_ID])[len(job.prompt) - 1 :]
            assert log_prob == pytest.approx(wanted[range(len(tokens)), tokens].sum().item(), abs=1e-3)
            assert job.beam_size > 1 or tokens == wanted.argmax(-1).tolist()
        pairs.append(Score(job.source, [*job.prompt, *hypotheses[0].tokens]))
    for pair, found in zip(pairs, score(backend, pairs), strict=True):
        wanted = log_probs(network, pair.source, pair.target)[range(len(found)), pair.target[1:]]
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_alignment_is_the_networks_attention(checkpoint, tmp_path, device):
    backend, network = open_backend(checkpoint, tmp_path, device, "fp32"), Transformer.from_checkpoint(checkpoint)
    config, jobs, seen = checkpoint.config, draw_jobs(6), {}
    for name, module in network.named_modules():
        module.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))

    def attention(layer, head):
        query, key = (seen[f"decoder.layers.{layer}.cross_attention.{part}"][0] for part in ("query", "key"))
        query, key = (side.unflatten(-1, (config.heads, -1))[:, head] for side in (query, key))
        return (query @ key.T * config.attention_scale).softmax(-1)

    pairs = [Align(job.source, [START_ID, *other.source]) for job, other in zip(jobs, jobs[::-1], strict=True)]
    for pair, found in zip(pairs, score(backend, pairs), strict=True):
        log_probs(network, pair.source, pair.target)
        wanted = torch.stack([attention(*head) for head in backend.bundle.manifest.alignment_heads]).mean(0)
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_cuda_pads_few_sources_and_packs_many_with_the_same_results(checkpoint, tmp_path):
    backend, jobs = open_backend(checkpoint, tmp_path, "cuda", "fp32", rows=1024), draw_jobs(200)
    together = [found[0].log_prob for found in decode(backend, jobs)]
    runner = backend.runner()
    assert together[::5] == pytest.approx(
        [decode(backend, [job], runner)[0][0].log_prob for job in jobs[::5]], abs=1e-3
    )


def test_int8_is_close_and_does_not_depend_on_the_batch(checkpoint, tmp_path):
    backend, network = open_backend(checkpoint, tmp_path, "cpu", "int8"), Transformer.from_checkpoint(checkpoint)
    jobs = draw_jobs(30)
    together = decode(backend, jobs)
    assert together == [decode(backend, [job])[0] for job in jobs]
    errors = []
    for job, ((tokens, log_prob, _), *_) in zip(jobs, together, strict=True):
        wanted = log_probs(network, job.source, [*job.prompt, *tokens], [START_ID])[len(job.prompt) - 1 :]
        errors.append(abs(log_prob - wanted[range(len(tokens)), tokens].sum().item()) / len(tokens))
    assert np.mean(errors) < 0.1


@pytest.mark.parametrize("variant", networks.VARIANTS)
def test_rows_of_very_different_lengths_do_not_disturb_each_other_as_the_caches_grow_and_shrink(variant, tmp_path):
    backend = open_backend(networks.draw_checkpoint(variant, max_length=128), tmp_path, "cpu", "int8")
    jobs = draw_jobs(30, longest=120)
    together = decode(backend, jobs)
    assert max(len(found[0].tokens) for found in together) > 4 * CACHE_GRAIN
    assert together == [decode(backend, [job])[0] for job in jobs]


def test_a_screened_step_scores_as_the_whole_output_layer_does(translator):
    (bundle,) = translator.bundles.values()
    backend, tokenizer = CpuBackend(bundle, 1, lambda: True), bundle.tokenizer
    prompt, end_id = tokenizer.prompt("en", "de"), tokenizer.vocabulary.end_id
    jobs = [  # The model is unsure of nonsense, so much of the probability lies outside the shortlist.
        Translate([*prompt.encoder, *tokenizer.source.encode(text), end_id], prompt.decoder, 30)
        for text in models.made_up_sentences(40)
    ]
    found = [hypotheses[0] for hypotheses in decode(backend, jobs)]
    pairs = [Score(job.source, [*job.prompt, *one.tokens]) for job, one in zip(jobs, found, strict=True)]
    whole = score(backend, pairs)
    gaps = np.abs([one.log_prob / len(one.tokens) - wanted.mean() for one, wanted in zip(found, whole, strict=True)])
    assert bundle.manifest.screening_rank
    assert gaps.mean() < 0.02
    assert np.quantile(gaps, 0.9) < 0.05


@pytest.mark.parametrize(
    ("text", "target", "word"),
    [
        ("It is a sign of weakness.", "ro", "slăbiciune"),
        ("We must cooperate with them.", "fr", "coopérer"),
        ("It is easy to spot them.", "fr", "repérer"),
    ],
)
def test_the_screen_lets_through_the_rare_piece_that_ends_a_word(translator, text, target, word):
    assert word in translator.translate(text, target, beam_size=1)["translations"][0]["text"]


def test_scoring_a_long_pair_gives_its_memory_back(translator):
    (bundle,) = translator.bundles.values()
    backend = CpuBackend(bundle, 1, lambda: True)
    score(backend, [Score([5] * 20, [5] * 20)])
    before = psutil.Process().memory_info().rss
    score(backend, [Score([5] * 500, [5] * 500)])  # It takes about 40 MB.
    assert psutil.Process().memory_info().rss - before < 20e6


def test_int8_products_cannot_saturate_without_vnni(tmp_path):
    matrix = np.random.default_rng(0).uniform(0.9, 1, (64, 16)).astype(np.float32) * np.resize([1, -1], 16)
    weights, scales = quantize_columns(matrix)
    assert np.abs(weights[::2].astype(int) + weights[1::2]).max() * 255 < 2**15
    with (tmp_path / "weights").open("wb") as file:
        graph = Graph("product", WeightFile(file))
        x = graph.input("x", np.float32, [None, 64])
        graph.output("y", Int8Matrix(graph, "w", partial(np.array, matrix)).with_fixed_scale(x, 1))
        graph.save()
    largest = np.full((5, 64), 127, np.float32)  # Stored as 255.
    (found,) = runtime.run(runtime.open_on_cpu(tmp_path / "product.onnx", 1), {"x": largest})
    np.testing.assert_allclose(found, largest @ weights * scales, rtol=1e-5)
