"""LibreTranslate's API."""

from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from dragoman import languages
from dragoman.errors import InvalidInputError
from dragoman.server.api.parameters import read_parameters, require
from dragoman.server.api.replies import Json
from dragoman.server.api.service import Service
from dragoman.server.schemas import DetectRequest, TranslateRequest, validate

router = APIRouter(prefix="/libretranslate", include_in_schema=False)


class _Options(BaseModel):
    format: Literal["text", "html", ""] | None = None
    alternatives: int = 0


async def _authorized_parameters(request: Request) -> dict[str, Any]:
    parameters = await read_parameters(request, repeatable={"q"})
    key = parameters.get("api_key") or request.headers.get("authorization", "").removeprefix("Bearer ")
    Service.of(request).access.check(str(key))
    return parameters


@router.post("/translate")
async def translate(request: Request) -> Response:
    parameters = await _authorized_parameters(request)
    require(parameters, "q", "source", "target")
    options = validate(_Options, **{name: parameters[name] for name in _Options.model_fields if name in parameters})
    text, source, target = parameters["q"], parameters["source"], parameters["target"]
    wanted = {"format": options.format or "text", "alternatives": options.alternatives}
    reply = await Service.of(request).translate(
        validate(TranslateRequest, text=text, source=source, target=target, **wanted)
    )
    results = reply["translations"]
    fields: dict[str, list[Any]] = {"translatedText": [result["text"] for result in results]}
    if source.lower() == "auto":
        fields["detectedLanguage"] = [_detected(result["source"], result["source_confidence"]) for result in results]
    if options.alternatives:
        fields["alternatives"] = [[other["text"] for other in result["alternatives"]] for result in results]
    return Json(fields if isinstance(text, list) else {name: values[0] for name, values in fields.items()})


@router.post("/detect")
async def detect(request: Request) -> Response:
    parameters = await _authorized_parameters(request)
    require(parameters, "q")
    text = validate(DetectRequest, text=parameters["q"]).text
    reply = await Service.of(request).translator.detect_async([text if isinstance(text, str) else "\n".join(text)])
    return Json([_detected(found["language"] or "en", found["confidence"]) for found in reply["detections"]])


@router.get("/languages")
async def list_languages(request: Request) -> Response:
    pairs = Service.of(request).translator.router.pairs
    codes = dict.fromkeys([*pairs, *(target for targets in pairs.values() for target in targets)])
    return Json([_named(code) | {"targets": pairs.get(code, [])} for code in codes])


@router.get("/frontend/settings")
async def settings(request: Request) -> Response:
    service = Service.of(request)
    source, targets = next(iter(service.translator.router.pairs.items()))
    return Json(
        {
            "charLimit": service.translator.max_text_bytes // 4,  # A character is four bytes at most.
            "frontendTimeout": 500,
            "apiKeys": service.access.needs_key,
            "keyRequired": service.access.needs_key,
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
            "language": {"source": _named(source), "target": _named(targets[0])},
        }
    )


@router.post("/translate_file")
@router.post("/suggest")
async def disabled() -> Response:
    raise InvalidInputError("File translation and suggestions are disabled on this server.")


def _detected(language: str, confidence: float) -> dict[str, Any]:
    return {"confidence": round(100 * confidence, 1), "language": language}


def _named(code: str) -> dict[str, Any]:
    return {"code": code, "name": languages.english_name(code)}
