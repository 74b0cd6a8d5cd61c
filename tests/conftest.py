import os

import pytest
from hypothesis import settings

from dragoman import Translator
from tests.support import models
from tests.support.process import Server
from tests.support.programs import program

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=5000)
settings.load_profile("seeded")
for name in [name for name in os.environ if name.startswith("DRAGOMAN_")]:
    del os.environ[name]
os.environ["DRAGOMAN_DEVICE"] = "cpu"


def pytest_addoption(parser):
    parser.addoption("--checkpoints", help="A folder of real OPUS-MT and M2M100 configs and tokenizers to test with.")


@pytest.fixture(scope="session")
def server():
    """The default model, with default settings."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def translator():
    with Translator(device="cpu") as opened:
        yield opened


@pytest.fixture(scope="session")
def marian(tmp_path_factory):
    return models.write_marian(tmp_path_factory.mktemp("marian") / "tiny")


@pytest.fixture(scope="session")
def tiny_bundle(marian, tmp_path_factory):
    from dragoman.export.exporter import export
    from dragoman.model.families import load_checkpoint

    folder = tmp_path_factory.mktemp("bundle") / "tiny"
    export(load_checkpoint(marian), "tiny", folder, "cpu", "fp32", threads=1)
    return folder


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before another test starts its own.
def browser():
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
