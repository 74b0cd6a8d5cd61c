"""The files under deploy/, checked by the programs that read them."""

import json
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from playwright.sync_api import expect

from tests.support.process import Process, Server, free_port, wait_until
from tests.support.programs import program

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"


def output_of(name, *arguments):
    clean = {"PATH": os.environ["PATH"]}
    return subprocess.check_output([program(name), *arguments], cwd=ROOT, env=clean, text=True)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_compose_is_safe_with_no_variable_set(device):
    files = ["-f", "docker-compose.yml", *["-f", "deploy/docker-compose.cpu.yml"] * (device == "cpu")]
    services = json.loads(output_of("docker-compose", *files, "config", "--format", "json"))["services"]
    server, environment = services["dragoman"], services["dragoman"]["environment"]
    assert server["build"]["target"] == environment["DRAGOMAN_DEVICE"] == device
    assert services["export"]["environment"]["DRAGOMAN_DEVICE"] == device
    assert ("nvidia" in json.dumps(server)) == (device == "cuda")
    assert environment.get("DRAGOMAN_API_KEY") is None
    assert (server["stop_grace_period"], environment["DRAGOMAN_DRAIN_TIMEOUT"]) == ("5m10s", "300")
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}


def test_kubernetes():
    kinds = {item["kind"]: item for item in yaml.safe_load_all(output_of("kubectl", "kustomize", "deploy/kubernetes"))}
    pod = kinds["Deployment"]["spec"]["template"]
    assert pod["spec"]["enableServiceLinks"] is False
    assert kinds["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert kinds["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] == kinds["ConfigMap"]["metadata"]["name"]


def test_promtool():
    assert "SUCCESS" in output_of("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    assert "SUCCESS" in output_of("promtool", "test", "rules", "deploy/prometheus/alerts.test.yml")


def test_every_dashboard_and_alert_query_returns_data(tiny_bundle, tmp_path):
    panels = json.loads((DEPLOY / "grafana/dashboards/dragoman.json").read_text())["panels"]
    rules = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    queries += [re.sub(r"(==|>) [\d.]+\s*$", "", rule["expr"]) for rule in rules]
    port, settings = free_port(), (DEPLOY / "prometheus/prometheus.yml").read_text().replace("15s", "200ms")
    command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}", "--config.file=prometheus.yml"]
    with Server(tiny_bundle) as server:
        (tmp_path / "prometheus.yml").write_text(settings.replace("dragoman:8000", f"127.0.0.1:{server.port}"))
        with Process([*command, "--storage.tsdb.path=data"], port, "/-/ready", cwd=tmp_path) as prometheus:

            def has_data(query):
                server.translate("Hello.", format="raw")
                found = prometheus.client.get("/api/v1/query", params={"query": query}).json()["data"]["result"]
                return found and all(series["value"][1] != "NaN" for series in found)

            for query in queries:
                wait_until(lambda query=query: has_data(query), seconds=60)


@pytest.fixture
def behind_nginx(tiny_bundle, tmp_path):
    """The proxy, its replicas, and a way to start one again."""
    nginx, port, ports = program("nginx"), free_port(), [free_port(), free_port()]
    site = (DEPLOY / "nginx.conf").read_text()
    for given, free in zip((8080, 8001, 8002), (port, *ports), strict=True):
        site = site.replace(f":{given}", f":{free}")
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(f"daemon off; pid pid; events {{}} http {{ {scratch}\n{site} }}")
    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(Server(tiny_bundle, "--root-path", "/mt", port=port))

        replicas = list(map(start, ports))
        with Process([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port, "/mt/ready") as proxy:
            yield proxy, replicas, start


def test_a_rolling_restart_loses_no_request(behind_nginx):
    (proxy, replicas, start), done = behind_nginx, threading.Event()

    def keep_asking():
        statuses = []
        while not done.wait(0.02):
            statuses.append(proxy.client.post("/mt/translate", json={"text": "Hi.", "format": "raw"}).status_code)
        return statuses

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            for replica in replicas:
                replica.stop()
                start(replica.port)
        finally:
            done.set()
    assert {status for client in clients for status in client.result()} == {200}


def test_everything_works_under_a_prefix_with_nothing_from_elsewhere(behind_nginx, browser):
    proxy, page, responses = behind_nginx[0], browser.new_page(), []
    assert "event: done" in proxy.client.post("/mt/translate", json={"text": "One. Two.", "stream": True}).text
    assert "message" in proxy.client.post("/mt/v2/translate").json()
    page.on("requestfailed", lambda request: responses.append((request.url, 0)))
    page.on("response", lambda response: responses.append((response.url, response.status)))
    page.goto(f"{proxy.url}/mt/")
    expect(page.locator("#target option")).to_have_count(1)
    page.fill("#text", "42")
    expect(page.locator("#translation")).to_have_text("42")
    page.click("text=API reference")
    page.click(".opblock-summary >> text=/translate")
    page.click("text=Execute")
    expect(page.locator(".live-responses-table")).to_contain_text("translations")
    assert [(url, status) for url, status in responses if not url.startswith(f"{proxy.url}/mt/") or status != 200] == []
