"""Overload, callers that leave, signals, and an engine that goes wrong."""

import http.client
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support import faulty_server, models
from tests.support.process import Server, dragoman, wait_until
from tests.support.text import DOCUMENT, SENTENCES

LONG_REQUESTS = [
    ("/translate", {"text": DOCUMENT, "target": "de"}),
    ("/translate", {"text": DOCUMENT, "target": "de", "stream": True}),
    ("/score", {"text": SENTENCES * 40, "translation": SENTENCES * 40, "target": "de"}),
    ("/libretranslate/translate", {"q": DOCUMENT, "source": "en", "target": "de"}),
    ("/v2/translate", {"text": [DOCUMENT], "target_lang": "DE"}),
]


def begin(server, path, body):
    """Returns the open connection once the request's work has begun."""

    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
    wait_until(lambda: server.metric("queue_jobs") > 0)
    return connection


def assert_work_stops(server):
    done = server.metric("source_tokens_total")
    wait_until(lambda: server.metric("queue_jobs") == server.metric("queue_tokens") == 0)
    assert server.metric("source_tokens_total") - done < len(DOCUMENT) / 40


@pytest.mark.parametrize(("path", "body"), LONG_REQUESTS, ids=["plain", "stream", "score", "libretranslate", "deepl"])
def test_a_short_request_overtakes_and_work_stops_when_its_caller_leaves(server, path, body):
    connection = begin(server, path, body)
    assert server.translate("The house is small.")["text"] == "Das Haus ist klein."
    assert server.metric("queue_tokens") > 0
    connection.close()
    assert_work_stops(server)


def test_a_deadline_and_a_full_queue():
    with Server("--request-timeout", 1.5, "--max-queue-tokens", 10_000) as server:
        for path, body in LONG_REQUESTS:
            response = server.client.post(path, json=body)
            assert response.status_code == 504 or "event: error" in response.text
            assert_work_stops(server)
        connection = begin(server, *LONG_REQUESTS[0])
        refusal = server.post("/translate", text=DOCUMENT, target="de")
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert server.client.get("/health").status_code == 200
        connection.close()


def test_sigterm_finishes_accepted_work():
    with Server() as server:
        connection = begin(server, "/translate", {"text": SENTENCES, "target": "de"})
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.client.get("/ready").status_code == 503)
        assert server.post("/translate", text="Late.", target="de").status_code == 503
        assert connection.getresponse().read().count(b'"warnings"') == len(SENTENCES)
        assert server.process.wait(20) == 0


@pytest.fixture(params=[2, 8], ids=["one process", "worker processes"])
def faulty(tiny_bundle, request):
    command = (sys.executable, "-m", faulty_server.__name__)
    with Server(tiny_bundle, "--threads", request.param, command=command) as server:
        yield server


def post_tokens(server, count):
    """In the tiny vocabulary a run of one digit is a token each, besides the word's start and the end token."""
    return server.post("/translate", text="7" * (count - 2), format="raw")


def test_a_request_that_makes_the_engine_fail_fails_alone(faulty):
    texts = models.made_up_sentences(40, words=(2, 5))
    with ThreadPoolExecutor(16) as clients:
        others = [clients.submit(faulty.translate, text, format="raw") for text in texts]
        failure = post_tokens(faulty, faulty_server.FAILS)
    assert (failure.status_code, failure.json()["error"]["code"]) == (500, "engine_failed")
    assert [other.result() for other in others] == [faulty.translate(text, format="raw") for text in texts]
    assert "RuntimeError" in faulty.log
    assert "secret" not in faulty.log


@pytest.mark.parametrize("tokens", [faulty_server.DIES, faulty_server.HANGS, faulty_server.BREAKS_THE_DEVICE])
def test_a_dead_engine_ends_the_process(faulty, tokens):
    assert post_tokens(faulty, tokens).status_code == 500
    with pytest.raises(httpx.HTTPError):
        wait_until(lambda: not faulty.client.get("/health").raise_for_status())
    assert faulty.process.wait(30) == 1


def test_a_port_in_use(server):
    done = dragoman("serve", "--port", server.port)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "another --port" in done.stderr
