"""On a real GPU, with no network. `benchmarks/gpu.sh` runs these."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
import torch

from dragoman import Translator
from dragoman.errors import SetupError
from dragoman.model.network import Transformer
from dragoman.model.training.vocabulary import START_ID
from dragoman.server.engine import cards
from dragoman.server.engine.jobs import Align, Score
from tests.support import models, networks, toy
from tests.support.engine import decode, open_backend, score
from tests.support.process import Server

TEXTS = models.made_up_sentences(200)
TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1}
"""In log-probability a token."""


@pytest.fixture(scope="module", autouse=True)
def card():
    try:
        return cards.find()[0]
    except SetupError as reason:
        pytest.skip(str(reason))


@pytest.fixture(params=TOLERANCES)
def precision(request, card):
    if request.param == "bf16" and not card.has_bf16:
        pytest.skip("needs a card with bf16")
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shape = models.BASE | {"max_position_embeddings": 48}
    return models.write_marian(tmp_path_factory.mktemp("gpu") / "base", shape=shape, size=32_000)


def scores(translator, texts, **options):
    return [one["score"] for one in translator.translate(texts, format="raw", **options)["translations"]]


def errors_against_the_network(checkpoint, backend, jobs):
    """For each job, the error a token in the score of its translation, and in scoring that."""
    network, found = Transformer.from_checkpoint(checkpoint), [best for best, *_ in decode(backend, jobs)]
    pairs = [Score(job.source, [*job.prompt, *best.tokens]) for job, best in zip(jobs, found, strict=True)]
    for pair, best, scored in zip(pairs, found, score(backend, pairs), strict=True):
        count = len(best.tokens)
        for log_prob, banned in ((best.log_prob, [START_ID]), (scored[-count:].sum().item(), [])):
            wanted = networks.log_probs(network, pair.source, pair.target, banned)[-count:][range(count), best.tokens]
            yield abs(log_prob - wanted.sum().item()) / count


@pytest.mark.parametrize("variant", networks.VARIANTS)
def test_every_kind_of_network_gives_pytorchs_results(card, precision, variant, tmp_path):
    checkpoint = networks.draw_checkpoint(variant, max_length=96)
    backend = open_backend(checkpoint, tmp_path, "cuda", precision, card.number, rows=128)
    errors = list(errors_against_the_network(checkpoint, backend, networks.draw_jobs(80, longest=80)))
    print(variant, precision, f"mean error {mean(errors):.4f}, largest {max(errors):.4f}")
    assert mean(errors) < TOLERANCES[precision]
    assert max(errors) < 10 * TOLERANCES[precision]


@pytest.mark.parametrize("variant", ["2017", "t5"])
def test_alignment_is_that_of_the_cpu(card, precision, variant, tmp_path):
    checkpoint, jobs = networks.draw_checkpoint(variant), networks.draw_jobs(20)
    pairs = [Align(job.source, [START_ID, *other.source]) for job, other in zip(jobs, jobs[::-1], strict=True)]
    wanted = score(open_backend(checkpoint, tmp_path / "cpu", "cpu", "fp32"), pairs)
    found = score(open_backend(checkpoint, tmp_path / "gpu", "cuda", precision, card.number), pairs)
    for one, other in zip(found, wanted, strict=True):
        assert one == pytest.approx(other, abs=TOLERANCES[precision])


def test_a_norm_takes_states_whose_squares_overflow_fp16(card, tmp_path):
    def enlarge(weights):
        for side in ("encoder", "decoder"):
            weights[f"{side}.layers.0.feed_forward.down.weight"] *= 1000

    checkpoint = networks.draw_checkpoint("2017", adjust=enlarge)
    backend = open_backend(checkpoint, tmp_path, "cuda", "fp16", card.number)
    assert mean(errors_against_the_network(checkpoint, backend, networks.draw_jobs(20))) < TOLERANCES["fp16"]


def test_parity_with_the_cpu_and_with_itself_alone(folder, precision):
    settings, tolerance = {"cache_dir": folder.parent, "gpu_memory": 4}, TOLERANCES[precision]
    with (
        Translator(folder, device="cpu", precision="fp32", **settings) as exact,
        Translator(folder, device="cuda", precision=precision, **settings) as quick,
    ):
        wanted, found = ([one["score"] for one in t.score(TEXTS, TEXTS[::-1])["scores"]] for t in (exact, quick))
        assert found == pytest.approx(wanted, abs=tolerance)
        for beam_size in (1, 4):
            together = scores(quick, TEXTS, beam_size=beam_size)[:30]
            alone = [scores(quick, text, beam_size=beam_size)[0] for text in TEXTS[:30]]
            print(precision, beam_size, "same alone:", mean(a == b for a, b in zip(alone, together, strict=True)))
            for other in (alone, scores(exact, TEXTS[:30], beam_size=beam_size)):
                assert mean(abs(a - b) for a, b in zip(together, other, strict=True)) < tolerance


def test_soak(folder):
    def work(seed):
        draw = random.Random(seed)
        return scores(translator, draw.sample(TEXTS, draw.choice([1, 1, 5, 80])), beam_size=draw.choice([1, 4, 8]))

    with Translator(folder, device="cuda", cache_dir=folder.parent) as translator, ThreadPoolExecutor(32) as pool:
        before = work(0)
        assert all(score < 0 for found in pool.map(work, range(1000)) for score in found)
        assert work(0) == pytest.approx(before, abs=0.05)
        assert len(translator.engine.ledger) == 0


def test_the_longest_work_stays_within_the_budget(card, tmp_path):
    """Nothing else may be using the card."""
    folder, budget = models.write_t5(tmp_path / "t5", TEXTS, length=512), 4
    texts = [" ".join(["1"] * words) for words in range(1, 230, 6)] + TEXTS
    gc.collect()  # What earlier tests held.
    free = cards.free_bytes(card.number)
    with Translator(folder, device="cuda", gpu_memory=budget, cache_dir=tmp_path) as translator:
        assert all(one["score"] < 0 for one in translator.score(texts, texts[::-1], "de")["scores"])
        translator.translate(texts[:60], "de", format="raw", beam_size=2, alignment=True)
        taken = (free - cards.free_bytes(card.number)) / 2**30
    print(f"Took {taken:.2f} GiB")
    assert budget / 2 < taken < budget


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch's CUDA build")
def test_train_and_serve(tmp_path):
    toy.train(*toy.write_corpus(tmp_path), *toy.RECIPE, "--device", "cuda", "--out", tmp_path / "model")
    with Server(tmp_path / "model", "--device", "cuda", "--cache-dir", tmp_path) as server:
        results = server.post("/translate", text=toy.UNSEEN, alignment=True).json()["translations"]
    assert sum(result["text"] == toy.translate(text) for text, result in zip(toy.UNSEEN, results, strict=True)) >= 18
    assert all(result["alignment"] for result in results)
