"""On a real GPU, with no network. `benchmarks/gpu.sh` runs these."""

import random
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest

from dragoman import Translator
from dragoman.errors import SetupError
from dragoman.server.engine import cards
from tests.support import models

TEXTS = models.made_up_sentences(200)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    try:
        cards.find()
    except SetupError as reason:
        pytest.skip(str(reason))
    shape = models.BASE | {"max_position_embeddings": 48}
    return models.write_marian(tmp_path_factory.mktemp("gpu") / "base", shape=shape, size=32_000)


def scores(translator, texts, **options):
    return [one["score"] for one in translator.translate(texts, format="raw", **options)["translations"]]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.02), ("bf16", 0.1)])
def test_parity_with_the_cpu_and_with_itself_alone(folder, precision, tolerance):
    if precision == "bf16" and not all(card.has_bf16 for card in cards.find()):
        pytest.skip("needs a card with bf16")
    settings = {"cache_dir": folder.parent, "gpu_memory": 4}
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
        assert translator.engine.queue.jobs == 0
