import os
import sys

import pytest

from tests.support import traced_server
from tests.support.process import Server, dragoman

BODY = {"text": "Hello."}


@pytest.fixture(scope="module")
def guarded(tiny_bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_bytes(b"\xef\xbb\xbffrom-file\r\n\r\nlimited\r\n")
    options = ("--api-key-file", keys, "--rate-limit", 5, "--cors-origin", "https://a.example")
    with Server(tiny_bundle, *options, env=os.environ | {"DRAGOMAN_API_KEY": "from-fil or not"}) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "status"),
    [("/translate", 401), ("/score", 401), ("/detect", 401), ("/v2/translate", 403), ("/libretranslate/detect", 403)],
)
def test_a_wrong_key_is_refused(guarded, path, status):
    assert guarded.client.post(path, json=BODY, headers={"authorization": "Bearer from-fil"}).status_code == status
    assert guarded.client.post(path, json=BODY).is_client_error


@pytest.mark.parametrize("header", [{"authorization": "Bearer from-file"}, {"x-api-key": "from-fil or not"}])
def test_a_right_key_is_accepted_and_not_logged(guarded, header):
    assert guarded.client.post("/translate", json=BODY, headers=header).status_code == 200
    assert "from-" not in guarded.log


def test_a_hosts_tracing_gets_no_text_or_key(tiny_bundle):
    with Server(tiny_bundle, command=(sys.executable, "-u", "-m", traced_server.__name__)) as server:
        assert server.client.get("/v2/translate?text=zebra&auth_key=zebra&target_lang=DE").status_code == 200
        server.client.get("/health")  # The first request's span has ended by now.
        assert "zebra" not in server.log


def test_each_key_has_its_own_rate_limit(guarded):
    replies = [guarded.client.post("/translate", json=BODY, headers={"x-api-key": "limited"}) for _ in range(6)]
    assert [reply.status_code for reply in replies] == [200] * 5 + [429]
    assert 1 <= int(replies[-1].headers["retry-after"]) <= 12
    assert guarded.client.post("/translate", json=BODY, headers={"x-api-key": "from-file"}).status_code == 200


def test_cors_is_closed_unless_opened(guarded, server):
    def allowed(where, origin):
        return where.client.get("/models", headers={"origin": origin}).headers.get("access-control-allow-origin")

    assert allowed(guarded, "https://a.example") == "https://a.example"
    assert allowed(guarded, "https://b.example") is allowed(server, "https://a.example") is None


def test_an_empty_key_stops_the_start(tiny_bundle):
    done = dragoman("serve", tiny_bundle, "--port", 0, env=os.environ | {"DRAGOMAN_API_KEY": ""})
    assert (done.returncode, "set but empty" in done.stderr) == (1, True)


def test_listening_widely_with_no_key_is_warned_of(tiny_bundle):
    with Server(tiny_bundle, "--host", "0.0.0.0") as server:
        assert "with no API key" in server.log
