"""dragoman's own routes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.types import Receive, Scope, Send

from dragoman.errors import UnavailableError
from dragoman.server.api.replies import Json, server_sent_event
from dragoman.server.api.service import Service
from dragoman.server.schemas import (
    DetectReply,
    DetectRequest,
    ErrorReply,
    ModelsReply,
    Piece,
    ScoreReply,
    ScoreRequest,
    Status,
    Summary,
    TranslateReply,
    TranslateRequest,
)

_ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": ErrorReply, "description": description}
    for status, description in {
        401: "The key is missing or wrong",
        413: "The request is over a limit",
        422: "Bad input",
        429: "The key's rate limit is reached",
        503: "Overloaded or shutting down; see Retry-After",
        504: "The deadline passed",
    }.items()
}


async def _authorize(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> None:
    Service.of(request).access.check(bearer.credentials if bearer else request.headers.get("x-api-key"))


guarded = APIRouter(dependencies=[Depends(_authorize)], responses=_ERRORS)
public = APIRouter()


@guarded.post("/translate", response_model=TranslateReply, responses={200: {"content": {"text/event-stream": {}}}})
async def translate(body: TranslateRequest, request: Request) -> Response:
    """Translates one text or a list of them."""
    service = Service.of(request)
    if not body.stream:
        return Json(await service.translate(body))
    events = service.translator.stream_async(body)
    return _EventStream(service, await anext(events), events)  # A refusal comes before the status is sent.


@guarded.post("/score", response_model=ScoreReply)
async def score(body: ScoreRequest, request: Request) -> Response:
    """The model's log-probability of given translations."""
    service = Service.of(request)
    reply = await service.translator.score_async(body)
    service.metrics.count_warnings(reply["scores"])
    return Json(reply)


@guarded.post("/detect", response_model=DetectReply)
async def detect(body: DetectRequest, request: Request) -> Response:
    """The language of each text, whether or not it is served."""
    return Json(
        await Service.of(request).translator.detect_async([body.text] if isinstance(body.text, str) else body.text)
    )


@public.get("/models")
async def models(request: Request) -> ModelsReply:
    return {"models": Service.of(request).translator.models()}


@public.get("/health", responses={503: _ERRORS[503]})
async def health(request: Request) -> Status:
    """Whether the engine is alive."""
    if not Service.of(request).translator.engine.check():
        raise UnavailableError("The engine has stopped.")
    return {"status": "ok"}


@public.get("/ready", responses={503: _ERRORS[503]})
async def ready(request: Request) -> Status:
    """Whether new requests are welcome."""
    if Service.of(request).is_draining:
        raise UnavailableError("The server is shutting down.")
    return await health(request)


@public.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    return Response(generate_latest(Service.of(request).metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _EventStream(StreamingResponse):
    def __init__(self, service: Service, first: Piece | Summary, rest: AsyncGenerator[Piece | Summary, None]) -> None:
        async def encode() -> AsyncGenerator[bytes, None]:
            event: Any = first
            while "usage" not in event:
                service.metrics.count_warnings([event])
                yield server_sent_event(event)
                event = await anext(rest)
            yield server_sent_event(event, "done")

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # Or nginx would hold the events back.
        super().__init__(encode(), headers=headers, media_type="text/event-stream")
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._rest):  # The gate watches for the caller's leaving.
            await self.stream_response(send)
