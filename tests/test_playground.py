"""The page, in Chromium."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.process import Server, wait_until
from tests.support.text import DOCUMENT

expect.set_options(timeout=30_000)


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.goto(server.url)
        expect(page.locator("#target option")).to_have_count(3)
        yield page
        assert faults == []


def test_it_translates_as_one_types_and_lights_counterparts(page):
    page.keyboard.type("🎉 The house is small.")
    expect(page.locator("#translation")).to_have_text("🎉 Das Haus ist klein.")
    expect(page.locator("#status")).to_contain_text("English → German")
    page.locator("#translation span", has_text="klein").hover()
    expect(page.locator(".lit")).to_have_text(["small", "klein"])
    page.locator("#mirror span", has_text="house").hover(force=True)
    expect(page.locator(".lit")).to_have_text(["house", "Haus"])
    page.locator("#translation").press("ArrowRight")
    expect(page.locator(".lit")).to_have_text(["is", "ist"])
    expect(page.locator("#heatmap th[scope=row]")).to_have_text(["Das", "Haus", "ist", "klein", "."])
    page.select_option("#target", "fr")
    expect(page.locator("#translation")).to_contain_text("maison")


def test_a_stale_request_is_cancelled(page, server):
    page.fill("#text", DOCUMENT[:20_000])
    wait_until(lambda: server.metric("queue_jobs") > 0)
    page.fill("#text", "The house is small.")
    expect(page.locator("#translation")).to_have_text("Das Haus ist klein.")
    wait_until(lambda: server.metric("queue_jobs") == 0, seconds=2)


def test_markup_stays_text_and_the_curl_command_works(page):
    page.select_option("#format", "html")
    page.click("#options summary")
    page.fill("#glossary", "house = Heim")
    page.fill("#alternatives", "2")
    page.fill("#text", "<p>Tom's <b>house</b> is small.</p><img src=x onerror='throw $(1)'>")
    expect(page.locator("#translation")).to_contain_text("<b>Heim</b>")
    expect(page.locator("#others li")).not_to_have_count(0)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.click("#copy-curl")
    expect(page.locator("#status")).to_have_text("Copied.")
    reply = subprocess.check_output(page.evaluate("navigator.clipboard.readText()"), shell=True)
    assert json.loads(reply)["translations"][0]["text"] == page.text_content("#translation")


def test_on_a_phone_in_the_dark_with_a_key_and_a_warning(browser, tiny_bundle):
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    with Server(tiny_bundle, "--api-key", "k") as server, browser.new_context(**phone) as context:
        page = context.new_page()
        page.goto(server.url)
        page.fill("#text", "A tiny random model cannot carry the number 40417 through this long sentence.")
        expect(page.locator("#error")).to_contain_text("API key")
        page.fill("#key", "k")
        expect(page.locator("#warnings li")).not_to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 27)")
