"""Runs the server process: listen, serve, drain on a signal, and die if the engine does."""

import errno
import logging
import socket
import time
from ipaddress import ip_address
from types import FrameType

import uvicorn
from fastapi import FastAPI

from dragoman.errors import EngineError, SetupError
from dragoman.server.api.service import Service
from dragoman.server.concurrency import tune_interpreter

log = logging.getLogger(__name__)

BACKLOG = 4096


def claim_port(host: str, port: int) -> socket.socket:
    """Before the models load, so that a port in use shows at once. Until the server listens, callers are refused."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        cure = (
            "Stop what is using it, or choose another --port"
            if error.errno == errno.EADDRINUSE
            else "Check --host and --port"
        )
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}. {cure}.") from None
    return listener


def serve(app: FastAPI, service: Service, listener: socket.socket, drain_timeout: float) -> None:
    host, port = listener.getsockname()[:2]
    if not service.access.needs_key and not ip_address(host).is_loopback:
        log.warning("Listening on %s with no API key: anyone who can reach this port can use the server", host)
    tune_interpreter()
    listener.listen(BACKLOG)
    log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config, service, drain_timeout)
    server.run([listener])
    if server.has_failed:
        raise EngineError("The engine died or hung, so the server has stopped. The log above may show why.")


class _Server(uvicorn.Server):
    """Unlike uvicorn's own, it keeps listening while it drains, so that /ready can say so."""

    def __init__(self, config: uvicorn.Config, service: Service, drain_timeout: float) -> None:
        super().__init__(config)
        self._service, self._drain_timeout = service, drain_timeout
        self._deadline = float("inf")
        self.has_failed = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal does not wait."""
        self._deadline = time.monotonic() + (0 if self._service.is_draining else self._drain_timeout)
        self._service.is_draining = True

    async def on_tick(self, counter: int) -> bool:
        service = self._service
        if not self.has_failed and not service.translator.engine.check():
            self.has_failed, self._deadline = True, time.monotonic() + 1  # Waiting callers get their errors first.
        if time.monotonic() > self._deadline:
            service.translator.engine.close(patience=0)
            return True
        return await super().on_tick(counter) or (service.is_draining and not service.in_flight)
