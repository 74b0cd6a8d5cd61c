"""dragoman's own routes, on a real server with the real model."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.text import SENTENCES


def test_translate(server):
    reply = server.post("/translate", text="The house is small.", target="de").json()
    score = reply["translations"][0].pop("score")
    assert reply == {
        "translations": [{"text": "Das Haus ist klein.", "source": "en", "target": "de", "warnings": []}],
        "model": "google-t5/t5-small",
        "usage": {"source_tokens": 11, "target_tokens": 6},
    }
    (scored,) = server.post(
        "/score", text="The house is small.", translation="Das Haus ist klein.", target="de"
    ).json()["scores"]
    assert score == pytest.approx(scored["score"], abs=0.05)


@pytest.mark.parametrize(("code", "word"), [("DE", "Haus"), ("de_AT", "Haus"), ("fr-CA", "maison"), ("ron", "Casa")])
def test_language_codes(server, code, word):
    assert word in server.translate("The house is small.", code)["text"]


@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_sentence_is_the_same_alone_in_a_list_and_in_a_crowd(server, beam_size):
    def translate(text):
        return server.translate(text, beam_size=beam_size)

    texts = SENTENCES[::3]
    listed = server.post("/translate", text=texts, target="de", beam_size=beam_size).json()["translations"]
    with ThreadPoolExecutor(32) as clients:
        assert list(clients.map(translate, texts)) == listed
    assert list(map(translate, texts[::3])) == listed[::3]


def test_alternatives(server):
    result = server.translate(SENTENCES[1], alternatives=3)
    assert len({result["text"], *(other["text"] for other in result["alternatives"])}) == 4
    assert all(other["score"] <= result["score"] for other in result["alternatives"])


def test_alignment_counts_code_points(server):
    text = "🎉 Yesterday the dog found the <b>red</b> ball."
    result = server.translate(text, alignment=True, format="html")
    pairs = {(text[slice(*link["source"])], result["text"][slice(*link["target"])]) for link in result["alignment"]}
    assert pairs >= {("Yesterday", "Gestern"), ("dog", "Hund"), ("red", "roten")}


def test_score(server):
    texts, translations = ["Good morning."] * 2 + ["word " * 600], ["Guten Morgen.", "Der Zug fällt aus.", "Wort"]
    right, wrong, long = server.post("/score", text=texts, translation=translations, target="de", tokens=True).json()[
        "scores"
    ]
    assert right["score"] > -0.5 > -3 > wrong["score"]
    assert [token["token"] for token in right["tokens"]] == ["▁Gut", "en", "▁Morgen", ".", "</s>"]
    assert math.fsum(token["log_prob"] for token in right["tokens"]) == pytest.approx(right["log_prob"])
    assert (long["score"], long["warnings"][0]["code"]) == (None, "too_long")


@pytest.mark.parametrize(("format_", "count"), [("text", 6), ("html", 5)])
def test_streamed_pieces_join_to_the_unstreamed_text(server, format_, count):
    body = {"text": [" <p>One dog. <b>Two cats.</b></p>\r\n\nThe end \n", "", "42"], "target": "de", "format": format_}
    whole, streamed = server.post("/translate", **body).json(), server.post("/translate", **body, stream=True)
    assert streamed.headers["content-type"].startswith("text/event-stream")
    *pieces, done = (json.loads(event.partition("data: ")[2]) for event in streamed.text.split("\n\n")[:-1])
    joined = ["".join(piece["text"] for piece in pieces if piece["index"] == index) for index in range(3)]
    assert joined == [one["text"] for one in whole["translations"]]
    assert (len(pieces), done["usage"]) == (count, whole["usage"])


@pytest.mark.parametrize(
    ("change", "status", "hint"),
    [
        ({"target": None}, 422, "en to de, fr, ro"),
        ({"target": "ja"}, 422, "en to de, fr, ro"),
        ({"target": "!"}, 422, "not a language code"),
        ({"source": "es"}, 422, "es to de"),
        ({"model": "/etc"}, 422, "google-t5/t5-small"),
        ({"txet": 1}, 422, "no such field"),
        ({"text": [1]}, 422, "list of strings"),
        ({"text": "\ud800"}, 422, "Unicode"),
        ({"beam_size": 17}, 422, "16"),
        ({"glossary": {"Cat": "Katze", "cat": "Kater"}}, 422, "both"),
        ({"glossary": {"a" * 201: "b"}}, 413, "200"),
        ({"text": ["a"] * 10_001}, 413, "10000"),
        ({"text": "a" * (2**20 + 1)}, 413, "1048576"),
        ({"text": "<b>" * 10_000, "format": "html"}, 413, "nested"),
        ({"text": "word " * 600, "format": "raw"}, 413, "`text` format"),
        ({"text": "Dies ist ein ganz gewöhnlicher deutscher Satz.", "source": "auto", "target": "fr"}, 422, "de to fr"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_says_what_to_change(server, change, status, hint, stream):
    body = json.dumps({"text": "Hello.", "target": "de", "stream": stream} | change)
    response = server.client.post("/translate", content=body, headers={"content-type": "application/json"})
    assert response.status_code == status
    assert hint in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"text": "\xff"}', b"[" * 100_000, b'{"beam_size":' + b"9" * 9000 + b"}"], ids=range(6)
)
@pytest.mark.parametrize("path", ["/translate", "/libretranslate/translate", "/v2/translate"])
def test_a_body_that_is_not_a_json_object(server, path, body):
    response = server.client.post(path, content=body, headers={"content-type": "application/json"})
    assert response.status_code in (400, 422)


def test_a_chunked_body_has_the_same_limit(server):
    assert server.client.post("/translate", content=(b" " * 2**20 for _ in range(10))).status_code == 413


def test_nul_comes_back(server):
    assert server.translate("The house\0 is small.")["text"].count("\0") == 1


def test_detect_reports_any_language(server):
    texts = ["Esta es una frase escrita en español.", "これは日本語の文です。", "42"]
    assert [one["language"] for one in server.post("/detect", text=texts).json()["detections"]] == ["es", "ja", None]
    assert server.translate("Save", source="auto")["source"] == "en"


def test_metrics_count_and_their_labels_are_bounded(server):
    names = ("source_tokens_total", "target_tokens_total", "queue_wait_seconds_count")
    before = [server.metric(name) for name in names]
    usage = server.post("/translate", text=SENTENCES[:2], target="de").json()["usage"]
    assert [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [*usage.values(), 2]
    assert server.client.get("/no-such-secret").json()["error"]["code"] == "not_found"
    assert server.metric("requests_total", route="other", status="404") > 0
    assert "secret" not in server.client.get("/metrics").text


def test_the_log_has_request_ids_and_no_text(server):
    body = {"text": "The zebra escaped.", "target": "de"}
    assert server.client.post("/translate", json=body, headers={"x-request-id": "r-1"}).headers["x-request-id"] == "r-1"
    assert server.client.post("/translate", json=body, headers={"x-request-id": "a b"}).headers["x-request-id"] != "a b"
    server.client.post("/libretranslate/translate?q=zebra&api_key=zebra&source=zebra&target=de")
    assert "r-1" in [json.loads(line).get("request_id") for line in server.log.splitlines()]
    assert "zebra" not in server.log.lower()


def test_the_server_holds_no_connection_but_its_callers(server):
    server.translate("Hello.", source="auto")
    assert {link.laddr for link in psutil.Process(server.process.pid).net_connections()} == {("127.0.0.1", server.port)}


def test_the_examples_in_the_docs_work(server):
    schemas = server.client.get("/openapi.json").json()["components"]["schemas"]
    for name in ("Translate", "Score", "Detect"):
        assert server.post(f"/{name.lower()}", **schemas[f"{name}Request"]["examples"][0]).status_code == 200
