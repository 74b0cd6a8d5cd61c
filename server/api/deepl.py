"""DeepL's API."""

import re
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator

from dragoman import languages
from dragoman.errors import InvalidInputError
from dragoman.server.api.parameters import read_parameters
from dragoman.server.api.replies import Json
from dragoman.server.api.service import Service
from dragoman.server.schemas import Texts, TranslateRequest, validate

router = APIRouter(include_in_schema=False)

NO_LIMIT = 10**12  # As DeepL reports it.
_LISTS = ("text", "ignore_tags", "splitting_tags", "non_splitting_tags")
_Tags = Annotated[
    list[str], BeforeValidator(lambda tags: re.findall(r"[^,\s]+", tags) if isinstance(tags, str) else tags)
]


class _Translate(BaseModel, extra="forbid"):
    """A value that is not listed here cannot be honoured, and is refused."""

    text: Texts
    target_lang: str
    source_lang: str | None = None
    tag_handling: Literal["html", "xml", ""] | None = None
    ignore_tags: _Tags = []
    splitting_tags: _Tags = []
    non_splitting_tags: _Tags = []
    split_sentences: Annotated[Literal["0", "1", "nonewlines"], BeforeValidator(str)] | None = None
    formality: Literal["default", "prefer_more", "prefer_less"] = "default"
    model_type: Literal["latency_optimized", "prefer_quality_optimized", "quality_optimized"] | None = None
    context: Literal[""] | None = None
    glossary_id: Literal[""] | None = None
    # These ask for nothing that is not done anyway.
    preserve_formatting: bool = False
    show_billed_characters: bool = False
    tag_handling_version: Literal["v1", "v2"] | None = None
    outline_detection: Annotated[Literal["1", "true"], BeforeValidator(lambda flag: str(flag).lower())] = "1"


async def _authorized_parameters(request: Request) -> dict[str, Any]:
    parameters = await read_parameters(request, _LISTS)
    in_body = parameters.pop("auth_key", "")
    Service.of(request).access.check(request.headers.get("authorization", "").partition(" ")[2] or str(in_body))
    return parameters


@router.api_route("/v2/translate", methods=["GET", "POST"])
async def translate(request: Request) -> Response:
    options = validate(_Translate, **await _authorized_parameters(request))
    texts = [options.text] if isinstance(options.text, str) else options.text
    if not texts:
        raise InvalidInputError("Parameter 'text' not specified.")
    joins_lines = options.split_sentences in ("0", "nonewlines") and not options.tag_handling
    wanted = validate(
        TranslateRequest,
        text=[re.sub(r"(?<=\S)[ \t]*+\r?\n[ \t]*+(?=\S)", " ", text) for text in texts] if joins_lines else texts,
        source=options.source_lang or "auto",
        target=options.target_lang,
        format=options.tag_handling or "text",
        split_sentences=options.split_sentences != "0",
        **options.model_dump(include=set(_LISTS[1:])),
    )
    results = (await Service.of(request).translate(wanted))["translations"]
    extras = {"model_type_used": options.model_type.removeprefix("prefer_")} if options.model_type else {}
    translations = [
        {
            "text": result["text"],
            "detected_source_language": _source_code(result["source"]),
            "billed_characters": len(text),
        }
        | extras
        for text, result in zip(texts, results, strict=True)
    ]
    return Json({"translations": translations})


@router.api_route("/v2/languages", methods=["GET", "POST"])
async def list_languages(request: Request) -> Response:
    side, translator = (await _authorized_parameters(request)).get("type", "source"), Service.of(request).translator
    if side not in ("source", "target"):
        raise InvalidInputError("Value for 'type' not supported.")
    codes = _targets(translator.router.targets) if side == "target" else map(_source_code, translator.router.pairs)
    named = ({"language": code.upper(), "name": languages.english_name(code)} for code in dict.fromkeys(codes))
    return Json([entry | {"supports_formality": False} for entry in named])


@router.get("/v3/languages")
async def list_languages_v3(request: Request) -> Response:
    resource, routes = (await _authorized_parameters(request)).get("resource"), Service.of(request).translator.router
    sources, targets = [languages.base_language(code) for code in routes.pairs], _targets(routes.targets)
    entries = (
        {
            "lang": code,
            "name": languages.english_name(code),
            "usable_as_source": code in sources,
            "usable_as_target": code in targets,
            "features": {"tag_handling": {"status": "stable"}},
        }
        for code in dict.fromkeys([*sources, *targets])
    )
    return Json(list(entries) if resource in (None, "translate_text") else [])


@router.api_route("/v2/usage", methods=["GET", "POST"])
async def usage(request: Request) -> Response:
    await _authorized_parameters(request)
    return Json({"character_count": Service.of(request).characters, "character_limit": NO_LIMIT})


def _source_code(code: str) -> str:
    return languages.base_language(code).upper()


def _targets(codes: list[str]) -> list[str]:
    """DeepL's clients insist on a region for these two."""
    regions = {"en": ["en-GB", "en-US"], "pt": ["pt-BR", "pt-PT"]}
    return [variant for code in codes for variant in regions.get(code, [code])]
