"""What every request passes: an id, the size limit, the deadline, a watch for the caller's leaving, and the log."""

import asyncio
import logging
import re
import time
import uuid
from collections import deque

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dragoman import logs
from dragoman.errors import DeadlineError, DragomanError, TooLargeError, UnavailableError
from dragoman.server.api.replies import describe, error_response, server_sent_event
from dragoman.server.api.service import Service

log = logging.getLogger(__name__)

CLIENT_LEFT = 499  # As nginx logs it.
BODY_SECONDS = 60
_SANE_ID = re.compile(r"[\w.:=+/-]{1,128}", re.ASCII)


class Gate:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await _Exchange(self._service, scope, receive, send).run(self._app)
        else:
            await self._app(scope, receive, send)


class _Exchange:
    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self._service, self._scope, self._receive, self._send = service, scope, receive, send
        self._headers = Headers(scope=scope)
        given = self._headers.get("x-request-id", "")
        self._id = given if _SANE_ID.fullmatch(given) else uuid.uuid4().hex
        self._status, self._is_answered = 0, False

    async def run(self, app: ASGIApp) -> None:
        service, started = self._service, time.monotonic()
        logs.request_id.set(self._id)
        is_work = self._scope["method"] == "POST" or self._scope["path"].endswith("/v2/translate")
        service.in_flight += is_work
        try:
            if is_work and service.is_draining:
                raise UnavailableError("The server is shutting down. Try again.")
            await self._serve(app)
        except ClientDisconnect:
            self._status = CLIENT_LEFT
        except Exception as error:
            if not isinstance(error, DragomanError):
                log.exception("A request failed")
            await self._fail(error)
        finally:
            service.in_flight -= is_work
        route, seconds = getattr(self._scope.get("route"), "path", "other"), time.monotonic() - started
        service.metrics.requests.labels(route, self._status).inc()
        service.metrics.latency.labels(route).observe(seconds)
        if is_work:
            log.info(
                "Answered", extra={"fields": {"route": route, "status": self._status, "ms": round(seconds * 1000)}}
            )

    async def _serve(self, app: ASGIApp) -> None:
        unread = deque([{"type": "http.request", "body": await self._read_body()}])

        async def receive() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        work = asyncio.ensure_future(app(self._scope, receive, self._send_with_id))
        leaving = asyncio.ensure_future(self._receive())
        try:
            timeout = self._service.request_timeout
            done, _ = await asyncio.wait([work, leaving], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if work in done or self._is_answered:
                return await work
            work.cancel()
            await asyncio.wait([work])
            if leaving in done:
                raise ClientDisconnect
            raise DeadlineError(f"The request took more than {timeout:g} seconds. Send less at a time.")
        finally:
            work.cancel()
            leaving.cancel()

    async def _read_body(self) -> bytes:
        limit, body = self._service.max_body_bytes, bytearray()
        too_large = TooLargeError(f"A request's body may be {limit:.0f} bytes. Send several.")
        if int(self._headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in Request(self._scope, self._receive).stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_large
        except TimeoutError:
            raise DeadlineError(f"The request's body did not arrive within {BODY_SECONDS} seconds.") from None
        return bytes(body)

    async def _send_with_id(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self._id.encode())]
        else:
            self._is_answered = not message.get("more_body")
        try:
            async with asyncio.timeout(BODY_SECONDS):  # A caller that stops reading must not hold its place for ever.
                await self._send(message)
        except TimeoutError:
            raise ClientDisconnect from None

    async def _fail(self, error: Exception) -> None:
        response = error_response(self._scope, error)
        if not self._status:
            await response(self._scope, self._receive, self._send_with_id)
        elif not self._is_answered:  # A stream is under way, so its status has gone.
            self._status = response.status_code
            await self._send({"type": "http.response.body", "body": server_sent_event(describe(error), "error")})
