"""dragoman serve"""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from dragoman import logs
from dragoman.cli import options
from dragoman.errors import SetupError
from dragoman.files import read_lines


def _option(name: str, help_: str = "", **settings: Any) -> Any:
    return Option(f"--{name}", envvar=f"DRAGOMAN_{name.upper().replace('-', '_')}", help=help_, **settings)


def serve(
    models: options.ServedModels = None,
    host: Annotated[str, _option("host")] = "127.0.0.1",
    port: Annotated[int, _option("port", min=0, max=65535)] = 8000,
    api_key: Annotated[list[str] | None, Option(help="May be given several times. Or DRAGOMAN_API_KEY.")] = None,
    api_key_file: Annotated[Path | None, _option("api-key-file", "One key a line.")] = None,
    rate_limit: Annotated[int | None, _option("rate-limit", "Requests a minute for each key.", min=1)] = None,
    cors_origin: Annotated[list[str] | None, _option("cors-origin", "A site whose pages may call the API.")] = None,
    root_path: Annotated[str, _option("root-path", "The prefix under which a proxy serves it.")] = "",
    max_queue_tokens: Annotated[int, _option("max-queue-tokens", min=1)] = 300_000,
    max_items: Annotated[int, _option("max-items", "In one request.", min=1)] = 10_000,
    max_text_bytes: Annotated[int, _option("max-text-bytes", "In one request.", min=1)] = 2**20,
    request_timeout: Annotated[float | None, _option("request-timeout", "Seconds until a 504.", min=0.001)] = None,
    drain_timeout: Annotated[float, _option("drain-timeout", "Seconds to finish after SIGTERM.", min=0)] = 300,
    gpu_memory: Annotated[float | None, _option("gpu-memory", "GiB on each card, for all models.", min=0.01)] = None,
    log_level: Annotated[Literal["info", "warning", "error"], _option("log-level", case_sensitive=False)] = "info",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Serve models over HTTP."""
    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(0)
    )  # Until it serves. A container's first process has no default.
    from dragoman.server.api import lifecycle
    from dragoman.server.api.access import Access
    from dragoman.server.api.app import create_app
    from dragoman.server.api.metrics import Metrics
    from dragoman.server.api.service import Service
    from dragoman.server.translator import Translator

    logs.set_up(log_level, as_json=not sys.stderr.isatty())
    access, metrics = Access(_keys(api_key or [], api_key_file), rate_limit), Metrics()
    with (
        lifecycle.claim_port(host, port) as listener,
        Translator(
            options.served_models(models),
            device=device,
            precision=precision,
            threads=threads,
            cache_dir=cache_dir,
            gpu_memory=gpu_memory,
            max_queue_tokens=max_queue_tokens,
            max_items=max_items,
            max_text_bytes=max_text_bytes,
            observer=metrics,
        ) as translator,
    ):
        service = Service(translator, metrics, access, request_timeout)
        metrics.watch(translator, lambda: service.in_flight)
        app = create_app(service, f"/{root_path.strip('/')}".rstrip("/"), cors_origin or ())
        lifecycle.serve(app, service, listener, drain_timeout)


def _keys(given: list[str], file: Path | None) -> list[str]:
    """A key that is set but empty is a mistake, which must not leave the server open."""
    from_file = [line.strip() for line in read_lines(file) if line.strip()] if file else []
    if "DRAGOMAN_API_KEY" in os.environ:  # Typer would split it at its spaces.
        given = [*given, os.environ["DRAGOMAN_API_KEY"]]
    has_file = file or "DRAGOMAN_API_KEY_FILE" in os.environ
    if not all(key.strip() for key in given) or (has_file and not from_file):
        raise SetupError("An API key is set but empty. Give it a value, or unset it to serve with no key.")
    return [*(key.strip() for key in given), *from_file]
