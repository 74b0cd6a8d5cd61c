"""Several models in one server."""

import pytest

from dragoman.languages import best_match
from tests.support import models
from tests.support.process import Server


@pytest.fixture(scope="module")
def several(tmp_path_factory, marian):
    folder = tmp_path_factory.mktemp("several")
    spanish = models.write_marian(folder / "es-en", "es", "en")
    with Server(f"first={marian}", "google-t5/t5-small", spanish) as server:
        yield server


@pytest.mark.parametrize(
    ("request_", "model"),
    [
        ({"source": "en", "target": "de"}, "first"),
        ({"source": "en", "target": "fr"}, "google-t5/t5-small"),
        ({"target": "de", "model": "google-t5/t5-small"}, "google-t5/t5-small"),
        ({"model": "es-en"}, "es-en"),
        ({"source": "es", "target": "ro"}, "es-en + google-t5/t5-small"),
    ],
)
def test_the_first_model_for_the_pair_or_the_one_named(several, request_, model):
    assert several.post("/translate", text="Hello.", **request_).json()["model"] == model


def test_a_pivot_keeps_spans_tags_and_terms(several):
    text = "<p>Hola <b>{name}</b>, la factura espera en https://a.example/b.</p>"
    result = several.translate(text, "fr", source="es", format="html", glossary={"factura": "douloureuse"})
    assert result["pivot"] == "en"
    assert all(result["text"].count(kept) == 1 for kept in ("<b>{name}</b>", "https://a.example/b", "ouloureuse"))


def test_each_items_language_is_detected(several):
    texts = [
        "The weather is lovely this morning.",
        "El tiempo es muy agradable esta mañana.",
        "Il fait très beau ce matin.",
    ]
    results = several.post("/translate", text=texts, target="fr").json()["translations"]
    assert [(result["source"], result.get("pivot")) for result in results] == [("en", None), ("es", "en"), ("fr", None)]
    assert results[2]["text"] == texts[2]


def test_a_pair_that_is_not_served_lists_those_that_are(several):
    message = several.post("/translate", text="Hej.", source="sv", target="de").json()["error"]["message"]
    assert "en to de; en to de, fr, ro; es to en" in message


@pytest.mark.parametrize(
    ("wanted", "found"),
    [("PT_br", "pt-BR"), ("pt-AO", "pt"), ("zh", "zh-Hans"), ("zh-CN", "zh-Hans"), ("zh-TW", None), ("nb", "no")],
)
def test_the_most_specific_match_wins_within_a_script(wanted, found):
    assert best_match(wanted, ["pt", "pt-BR", "zh-Hans", "no"]) == found
