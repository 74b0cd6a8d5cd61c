"""On a machine with many cores, the workers run in processes of their own."""

import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

from dragoman import Translator, runtime
from dragoman.bundle import Bundle, CacheShape
from dragoman.errors import SetupError
from dragoman.server.engine import remote
from dragoman.server.engine.crew import Plan, plan_crews
from dragoman.server.engine.engine import Engine
from dragoman.server.engine.jobs import Observer
from tests.support import faulty_server
from tests.support.process import Server, wait_until
from tests.support.text import DOCUMENT, SENTENCES
from tests.test_faults import assert_work_stops, begin

MANY = ("--threads", 8)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


@pytest.fixture(scope="module")
def large():
    with Server(*MANY) as running:
        yield running


@pytest.mark.parametrize(
    ("layers", "heads", "device", "threads", "wanted"),
    [
        (6, 8, "cpu", 1, [1]),
        (6, 8, "cpu", 7, [7]),
        (2, 4, "cpu", 14, [5, 5, 4]),
        (12, 12, "cpu", 24, [24]),
        (12, 16, "cpu", 64, [16] * 4),
        (6, 8, "cuda", 64, [64]),
    ],
)
def test_cores_are_shared_out_by_the_size_of_the_model(layers, heads, device, threads, wanted):
    manifest = SimpleNamespace(device=device, cache=CacheShape(layers=layers, heads=heads, head_size=64, capacity=8))
    plans = plan_crews(Plan({"model": Bundle(None, manifest)}, threads, None), most=16)
    assert [plan.threads for plan in plans] == wanted


@pytest.mark.parametrize(("limit", "wanted"), [("max", 3), ("900000000", 2), ("300000000", 0)])
def test_a_containers_memory_limit_bounds_the_processes(tiny_bundle, tmp_path, monkeypatch, limit, wanted):
    (file := tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(runtime, "MEMORY_LIMITS", [file])
    with Translator(tiny_bundle, threads=12) as translator:
        assert len(translator.engine.worker_pids) == wanted


@pytest.mark.parametrize("executable", [None, "/usr/bin/uwsgi"])
def test_a_python_within_another_program_starts_none(tiny_bundle, monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    with Translator(tiny_bundle, threads=8) as translator:
        assert not translator.engine.worker_pids


def test_results_and_metrics_are_those_of_one_process(large, server):
    assert len(large.children) == 2
    before = [child.cpu_times().user for child in large.children]
    for path, body in [
        ("/translate", {"text": SENTENCES, "alignment": True}),
        ("/translate", {"text": SENTENCES, "beam_size": 1}),
        ("/score", {"text": SENTENCES, "translation": SENTENCES[::-1], "tokens": True}),
    ]:
        wanted, found = (one.post(path, target="de", **body).raise_for_status().json() for one in (server, large))
        assert found == wanted
    assert all(child.cpu_times().user > used for child, used in zip(large.children, before, strict=True))
    assert large.metric("step_rows_count") > 0
    assert large.metric("queue_wait_seconds_count") >= 4 * len(SENTENCES)
    assert large.metric("process_resident_memory_bytes") == pytest.approx(large.resident_megabytes * 1e6, rel=0.05)


def test_work_stops_when_its_caller_leaves(large):
    def steps_for_a_phrase():
        before = large.metric("step_rows_sum")
        large.translate(["Yes.", "No."], beam_size=1)  # One for each process, whose statistics come with it.
        return large.metric("step_rows_sum") - before

    alone = steps_for_a_phrase()
    begin(large, "/translate", {"text": DOCUMENT, "target": "de"}).close()
    assert_work_stops(large)
    steps_for_a_phrase()
    assert steps_for_a_phrase() == alone


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_lets_accepted_work_finish(number):
    with Server(*MANY, start_new_session=True) as server:
        children, connection = server.children, begin(server, "/translate", {"text": SENTENCES, "target": "de"})
        os.killpg(server.process.pid, number)  # As a terminal sends it.
        for child in children:  # As systemd does.
            child.send_signal(number)
        assert connection.getresponse().read().count(b'"warnings"') == len(SENTENCES)
        assert server.process.wait(20) == 0
        assert have_ended(children)
        assert '"error"' not in server.log


def test_workers_end_with_a_server_that_is_killed(tiny_bundle):
    with Server(tiny_bundle, *MANY) as server:
        children = server.children
        server.process.kill()
        wait_until(lambda: have_ended(children))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_process_that_is_killed_or_frozen_ends_the_server(tiny_bundle, number):
    with Server(tiny_bundle, *MANY, command=(sys.executable, "-m", faulty_server.__name__)) as server:
        children = server.children
        children[1].send_signal(number)
        assert server.process.wait(30) == 1
        assert have_ended(children)
        assert ("ended with status -9" in server.log) == (number == signal.SIGKILL)


def test_a_process_that_cannot_start_says_so(tiny_bundle, monkeypatch):
    monkeypatch.setattr(remote, "PROGRAM", "missing")
    with pytest.raises(SetupError, match="ended with status 1"):
        Translator(tiny_bundle, threads=8)


def test_an_error_in_opening_reaches_the_caller(tiny_bundle, tmp_path):
    shutil.copy(tiny_bundle / "weights.bin", tmp_path)
    emptied = Bundle(tmp_path, Bundle.open(tiny_bundle).manifest)
    with pytest.raises(NoSuchFile, match=r"encoder\.onnx"):
        Engine({"model": emptied}, 8, None, 100, Observer())


def test_a_message_that_cannot_be_handled_does_not_hang_the_start(tiny_bundle, monkeypatch):
    monkeypatch.setattr(remote.Pipe, "serve", lambda *_: 1 / 0)
    with pytest.raises(SetupError, match="worker process ended"):
        Translator(tiny_bundle, threads=8)


def test_what_a_process_prints_does_no_harm(tiny_bundle, tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('Loading site configuration', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    with Translator(tiny_bundle, threads=8) as translator:
        assert translator.translate("Ba.")["model"] == "tiny"
    assert capfd.readouterr() == ("", "")


def test_the_working_folder_is_not_searched(tiny_bundle, tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit(3)")
    monkeypatch.setattr(sys, "path", ["", *sys.path])  # As under `python -c`.
    monkeypatch.chdir(tmp_path)
    with Translator(tiny_bundle, threads=8) as translator:
        assert translator.translate("Ba.")["model"] == "tiny"


def test_a_script_needs_no_main_guard_and_its_folder_is_not_searched(tiny_bundle, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    (script := tmp_path / "scripts/plain.py").parent.mkdir()
    call = "dragoman.Translator(sys.argv[1], threads=8).translate('Ba.')"
    script.write_text(f"import dragoman, sys\nprint({call}['model'])")
    command = [sys.executable, script, tiny_bundle]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "tiny\n", "")
