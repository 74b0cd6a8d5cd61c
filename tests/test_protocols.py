"""Other protocols' own clients. They default to public hosts, so each is given the local address."""

from urllib.error import HTTPError

import deep_translator
import deepl
import pytest
from deep_translator.exceptions import AuthorizationException, LanguageNotSupportedException
from libretranslatepy import LibreTranslateAPI

from tests.support.process import Server

KEY = "right-key"
PLAIN, GERMAN = "The house is small.", "Das Haus ist klein."


@pytest.fixture(scope="module")
def keyed():
    with Server("--api-key", KEY) as server:
        yield server


def test_deepl(keyed):
    client = deepl.DeepLClient(KEY, server_url=keyed.url)
    before = client.get_usage().character.count
    result = client.translate_text(PLAIN, target_lang="DE", formality="prefer_more")
    assert (result.text, result.detected_source_lang, result.billed_characters) == (GERMAN, "EN", len(PLAIN))
    assert client.get_usage().character.count == before + len(PLAIN)
    marked = client.translate_text(
        ["The <b>house</b> is <k>small</k>."], source_lang="EN", target_lang="DE", tag_handling="xml", ignore_tags=["k"]
    )
    assert marked[0].text == "Das <b>Haus</b> ist <k>small</k>."
    assert [language.code for language in client.get_source_languages()] == ["EN"]
    assert [language.code for language in client.get_target_languages()] == ["DE", "FR", "RO"]
    with pytest.raises(deepl.AuthorizationException):
        deepl.DeepLClient("wrong", server_url=keyed.url).translate_text(PLAIN, target_lang="DE")
    for refused in ({"target_lang": "JA"}, {"formality": "more"}, {"context": "A fairy tale"}):
        with pytest.raises(deepl.DeepLException, match="Bad request"):
            client.translate_text(PLAIN, **{"target_lang": "DE"} | refused)


def test_libretranslatepy(keyed):
    client = LibreTranslateAPI(f"{keyed.url}/libretranslate", KEY)
    assert client.translate(PLAIN, "en", "de") == GERMAN
    assert client.translate("The <b>house</b> is small.", "en", "de").count("b>") == 2
    assert client.languages()[0] == {"code": "en", "name": "English", "targets": ["de", "fr", "ro"]}
    assert client.detect("Das Haus ist sehr klein.")[0]["language"] == "de"
    with pytest.raises(HTTPError, match="403"):
        LibreTranslateAPI(f"{keyed.url}/libretranslate", "wrong").translate(PLAIN, "en", "de")
    with pytest.raises(HTTPError, match="400"):
        client.translate(PLAIN, "en", "ja")


def test_deep_translator(keyed):
    def client(key=KEY, target="de"):
        return deep_translator.LibreTranslator("en", target, api_key=key, custom_url=f"{keyed.url}/libretranslate/")

    assert client().translate(PLAIN) == GERMAN
    assert client().translate("The <b>house</b> is small.").count("b>") == 2
    with pytest.raises(AuthorizationException):
        client(key="wrong").translate(PLAIN)
    with pytest.raises(LanguageNotSupportedException):
        client(target="xx")
    with pytest.raises(deep_translator.exceptions.ServerException):
        client(target="ja").translate(PLAIN)


def test_requests_as_weblate_sends_them(keyed):
    body = {"q": ["The <b>house</b> is small.", PLAIN], "source": "auto", "target": "de", "format": "html"}
    reply = keyed.post("/libretranslate/translate", **body, api_key=KEY, alternatives=1).json()
    assert reply["translatedText"] == ["Das <b>Haus</b> ist klein.", GERMAN]
    assert [found["language"] for found in reply["detectedLanguage"]] == ["en", "en"]
    assert [len(others) for others in reply["alternatives"]] == [1, 1]
    assert keyed.client.get("/libretranslate/frontend/settings").json()["keyRequired"] is True

    headers = {"authorization": f"DeepL-Auth-Key {KEY}"}
    body = {"text": ['The house of <x id="1"></x> is small.'], "source_lang": "EN", "target_lang": "DE"}
    reply = keyed.client.post(
        "/v2/translate", json=body | {"tag_handling": "xml", "ignore_tags": ["x"]}, headers=headers
    )
    assert reply.json()["translations"][0]["text"] == 'Das Haus von <x id="1"></x> ist klein.'
    listed = keyed.client.get("/v3/languages?resource=translate_text", headers=headers).json()
    assert [entry["lang"] for entry in listed if entry["usable_as_target"]] == ["de", "fr", "ro"]
