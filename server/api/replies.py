"""Bodies and events, and errors as each protocol words them. This is the one place that gives errors a status."""

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from dragoman import errors
from dragoman.errors import DragomanError
from dragoman.server.schemas import ErrorReply

LIBRETRANSLATE, DEEPL = "/libretranslate/", ("/v2/", "/v3/")
_STATUSES: dict[type[Exception], tuple[int, int, int]] = {  # ours, LibreTranslate's, DeepL's
    errors.WrongKeyError: (401, 403, 403),
    errors.MissingKeyError: (401, 400, 403),
    errors.TooLargeError: (413, 400, 413),
    errors.InvalidInputError: (422, 400, 400),
    errors.RateLimitError: (429, 429, 429),
    errors.UnavailableError: (503, 503, 503),
    errors.DeadlineError: (504, 504, 504),
}


class Json(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return to_json(content)


def server_sent_event(content: object, name: str = "") -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + to_json(content) + b"\n\n"


def describe(error: Exception) -> ErrorReply:
    if isinstance(error, HTTPException):
        code, message = str(error.detail).lower().replace(" ", "_"), f"{error.detail}. /docs lists the routes."
    elif isinstance(error, DragomanError):
        code, message = error.code, f"{error}" if error.item is None else f"Item {error.item}: {error}"
    else:
        code, message = DragomanError.code, "The server failed on this request. Its log has the details."
    return {"error": {"code": code, "message": message.encode(errors="replace").decode()}}


def error_response(scope: Scope, error: Exception) -> Response:
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    body, headers = describe(error), dict(getattr(error, "headers", None) or {})
    message, own_status = body["error"]["message"], getattr(error, "status_code", 500)
    statuses = next((found for kind, found in _STATUSES.items() if isinstance(error, kind)), (own_status,) * 3)
    if statuses[0] in (429, 503):
        headers["Retry-After"] = str(getattr(error, "retry_after", 1))
    if statuses[0] == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if path.startswith(LIBRETRANSLATE):
        return Json({"error": message}, statuses[1], headers)
    if path.startswith(DEEPL):
        return Json({"message": message}, statuses[2], headers)
    return Json(body, statuses[0], headers)
