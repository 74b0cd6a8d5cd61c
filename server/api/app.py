"""Puts the routes, the playground and the gate together."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from dragoman.server.api import deepl, libretranslate, routes
from dragoman.server.api.gate import Gate
from dragoman.server.api.replies import error_response
from dragoman.server.api.service import Service
from dragoman.server.schemas import explain

STATIC = Path(__file__).parent / "static"
PAGE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"


def create_app(service: Service, root_path: str = "", cors_origins: Sequence[str] = ()) -> FastAPI:
    app = FastAPIOffline(
        title="dragoman",
        version=version("dragoman"),
        root_path=root_path,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        telemetry={"tracing": False, "logs": False},  # Query strings and exceptions can hold text and keys.
        exception_handlers={RequestValidationError: _refuse, HTTPException: _refuse},
    )
    app.state.service = service
    for router in (routes.guarded, routes.public, libretranslate.router, deepl.router):
        app.include_router(router)
    app.add_api_route("/", _playground, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Gate, service=service)
    if cors_origins:
        exposed = ["Retry-After", "X-Request-ID"]
        app.add_middleware(
            CORSMiddleware, allow_origins=cors_origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    return app


async def _playground() -> Response:
    return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = explain(error.errors())
    elif isinstance(error, HTTPException) and error.status_code == 400:  # FastAPI could not parse the body.
        error = explain([{"loc": (), "type": "json_invalid"}])
    return error_response(request.scope, error)
