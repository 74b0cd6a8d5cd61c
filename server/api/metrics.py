"""What Prometheus scrapes. Every label comes from a fixed set, never from a request."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from importlib.metadata import version
from typing import Any

import onnxruntime
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, Metric, ProcessCollector
from prometheus_client.registry import Collector

from dragoman.server.engine.jobs import Observer
from dragoman.server.schemas import PairScore, Translation
from dragoman.server.text.checks import Fault
from dragoman.server.translator import Translator

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics(Observer):
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "dragoman", "registry": self.registry}
        self._common = common
        self.requests = Counter("requests", "Requests answered", ["route", "status"], **common)
        self.latency = Histogram("request_duration_seconds", "Time to answer", ["route"], buckets=SECONDS, **common)
        self._waits = Histogram(
            "queue_wait_seconds", "A sentence's time in the queue", ["model"], buckets=SECONDS, **common
        )
        self._rows = Histogram(
            "step_rows", "Rows in a decode step", ["model"], buckets=[2**n for n in range(11)], **common
        )
        self._read = Counter("source_tokens", "Tokens read, retries included", ["model"], **common)
        self._written = Counter("target_tokens", "Tokens written or scored, retries included", ["model"], **common)
        self._warnings = Counter("warnings", "Warnings given to callers", ["code"], **common)
        for fault in Fault:
            self._warnings.labels(fault.name.lower())
        build = {"version": version("dragoman"), "onnxruntime": onnxruntime.__version__}
        Info("build", "Versions", **common).info(build)

    def watch(self, translator: Translator, in_flight: Callable[[], float]) -> None:
        engine, common = translator.engine, self._common
        self.registry.register(_Processes([os.getpid(), *engine.worker_pids]))
        Gauge("queue_tokens", "Estimated tokens of the accepted requests", **common).set_function(
            lambda: engine.admission.tokens
        )
        Gauge("requests_in_flight", "Requests accepted and not yet answered", **common).set_function(in_flight)
        Gauge("queue_limit_tokens", "The most that the queue admits", **common).set(engine.admission.max_tokens)
        Gauge("queue_jobs", "Sentences waiting or running", **common).set_function(lambda: len(engine.ledger))
        models = Info("model", "Models served", ["model"], **common)
        for model in translator.models():
            models.labels(model["name"]).info({"device": model["device"], "precision": model["precision"]})
            for metric in (self._waits, self._rows, self._read, self._written):
                metric.labels(model["name"])

    def count_warnings(self, results: Iterable[Translation | PairScore]) -> None:
        for result in results:
            for warning in result["warnings"]:
                self._warnings.labels(warning["code"]).inc()

    def waited(self, model: str, seconds: float) -> None:
        self._waits.labels(model).observe(seconds)

    def stepped(self, model: str, rows: int) -> None:
        self._rows.labels(model).observe(rows)

    def finished(self, model: str, source_tokens: int, target_tokens: int) -> None:
        self._read.labels(model).inc(source_tokens)
        self._written.labels(model).inc(target_tokens)


class _Processes(Collector):
    """The usual `process_*` metrics of the first process, with the others' memory and CPU time added."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._collectors = [ProcessCollector("dragoman", partial(int, pid), registry=None) for pid in pids]

    def collect(self) -> Iterable[Metric]:
        metrics: dict[str, Metric] = {}
        for metric in (metric for collector in self._collectors for metric in collector.collect()):
            first = metrics.setdefault(metric.name, metric)
            if first is not metric and metric.name.endswith(("memory_bytes", "cpu_seconds")):
                first.samples = [first.samples[0]._replace(value=first.samples[0].value + metric.samples[0].value)]
        return metrics.values()
