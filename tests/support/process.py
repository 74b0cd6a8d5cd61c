"""The `dragoman` command and other servers, as real processes on loopback."""

import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

DRAGOMAN = (sys.executable, "-m", "dragoman")


def dragoman(*arguments, stdin=b"", **settings):
    """Runs the command to its end. Its output stays as bytes, and its errors become text."""
    done = subprocess.run([*DRAGOMAN, *map(str, arguments)], input=stdin, capture_output=True, timeout=600, **settings)
    done.stderr = done.stderr.decode()
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(is_true, seconds=30):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Process:
    """A program that serves HTTP on `port`. It is ready once `ready_path` answers."""

    def __init__(self, command, port, ready_path, **settings):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.client = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        started = time.monotonic()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **settings)
        try:
            wait_until(lambda: self._answers(ready_path), seconds=600)
        except BaseException:
            self.stop()
            raise
        self.seconds_to_start = time.monotonic() - started

    def _answers(self, path):
        assert self.process.poll() is None, self.log
        try:
            return self.client.get(path).is_success
        except httpx.TransportError:
            return False

    @property
    def log(self):
        return self._log.read_text()

    @property
    def children(self):
        return psutil.Process(self.process.pid).children()

    @property
    def resident_megabytes(self):
        return sum(one.memory_info().rss for one in (psutil.Process(self.process.pid), *self.children)) / 1e6

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.client.close()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Server(Process):
    def __init__(self, *arguments, port=None, command=DRAGOMAN, **settings):
        port = port or free_port()
        super().__init__([*command, "serve", *arguments, "--port", port], port, "/ready", **settings)

    def post(self, path, **body):
        return self.client.post(path, json=body)

    def translate(self, text, target="de", **options):
        """The first item's result."""
        response = self.post("/translate", text=text, target=target, **options)
        assert response.status_code == 200, response.text
        return response.json()["translations"][0]

    def metric(self, name, **labels):
        """The sum of the samples whose labels match these patterns."""
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"dragoman_{name}"
            and all(re.fullmatch(pattern, sample.labels[label]) for label, pattern in labels.items())
        )
