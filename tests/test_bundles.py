"""Bundles are whole or absent, and every failure to get one is a line that names the cure."""

import json
import os
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.process import DRAGOMAN, Server, dragoman, free_port, wait_until


def assert_one_line(done, hint):
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert hint in done.stderr


@pytest.mark.parametrize(
    ("name", "change", "hint"),
    [
        ("weights.bin", lambda content: content[:-1] + b"?", "Export the model again"),
        ("manifest.json", lambda content: content[:50], "Export the model again"),
        ("manifest.json", lambda content: json.dumps(json.loads(content) | {"format_version": 99}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_bundle(tiny_bundle, tmp_path, name, change, hint):
    folder = shutil.copytree(tiny_bundle, tmp_path / "copy")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    assert_one_line(dragoman("translate", "--model", folder), hint)


def test_two_processes_export_once_and_a_damaged_cache_is_mended(marian, tmp_path):
    def prepare(_=None):
        return dragoman("prepare", marian, "--cache-dir", tmp_path)

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(prepare, range(2)))
    assert sorted((run.returncode, "Exporting" in run.stderr) for run in runs) == [(0, False), (0, True)]
    (weights,) = tmp_path.glob("*/weights.bin")
    whole = weights.read_bytes()
    weights.write_bytes(whole[:100])
    assert prepare().returncode == 0
    assert weights.read_bytes() == whole


def test_the_cache_goes_by_a_models_content_and_not_its_place(marian, tmp_path):
    def is_exported(model):
        done = dragoman("prepare", model, "--cache-dir", tmp_path / "cache")
        assert done.returncode == 0
        return "Exporting" in done.stderr

    copy = shutil.copytree(marian, tmp_path / "copy")
    assert [is_exported(marian), is_exported(copy)] == [True, False]
    content = bytearray((copy / "model.safetensors").read_bytes())
    content[-4] ^= 1  # The last weight's lowest bit.
    (copy / "model.safetensors").write_bytes(content)
    assert is_exported(copy)


def test_a_killed_export_leaves_nothing_behind(marian, tmp_path):
    with subprocess.Popen([*DRAGOMAN, "prepare", "--cache-dir", tmp_path]) as process:
        wait_until(lambda: any(tmp_path.glob(".*draft*/**/weights.bin")), seconds=120)
        process.kill()
    assert not any(tmp_path.glob("**/manifest.json"))
    assert dragoman("prepare", "--cache-dir", tmp_path).returncode == 0
    assert not any(tmp_path.glob(".*"))


def test_a_server_that_has_exported_holds_no_more_memory(tmp_path):
    def start():
        with Server("--device", "cpu", "--cache-dir", tmp_path) as server:
            return server.resident_megabytes

    first, cached = start(), start()
    assert first < cached + 80  # The export frees about 350 MB.


def test_a_disk_that_takes_no_more(marian, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    assert_one_line(dragoman("export", marian, "--out", tmp_path / "out", preexec_fn=limit), "Free some space")
    assert not any(tmp_path.iterdir())


def test_export_leaves_other_files_alone(marian, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert_one_line(dragoman("export", marian, "--out", tmp_path), "other files")


def test_with_no_network_a_cached_model_starts_and_another_says_why_not(server):
    offline = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    with Server(env=offline) as cached:
        assert cached.translate("The house is small.")["text"] == "Das Haus ist klein."
    assert_one_line(dragoman("translate", "--model", "nobody/nothing", env=offline), "Check the name and the network")
