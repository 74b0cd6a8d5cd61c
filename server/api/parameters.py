"""Other protocols' clients send parameters as JSON, a form or a query string, and with any method."""

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from fastapi import Request
from starlette.exceptions import HTTPException

from dragoman.errors import InvalidInputError
from dragoman.server.api.service import Service


async def read_parameters(request: Request, repeatable: Collection[str] = ()) -> dict[str, Any]:
    """A field of a form is a list if it is `repeatable` and comes more than once."""
    service = Service.of(request)
    try:
        if "json" in request.headers.get("content-type", "") and await request.body():
            return {**request.query_params, **json.loads(await request.body())}
        limits: dict[str, Any] = {
            "max_fields": service.translator.max_items + 100,
            "max_part_size": service.max_body_bytes,
        }
        form = await request.form(max_files=0, **limits)
    except (ValueError, TypeError, RecursionError, HTTPException):
        raise InvalidInputError("The body is not a JSON object or a form, or has too many fields.") from None
    fields = defaultdict(list)
    for name, value in (*request.query_params.multi_items(), *form.multi_items()):
        fields[name].append(value)
    return {name: values if name in repeatable and len(values) > 1 else values[-1] for name, values in fields.items()}


def require(parameters: dict[str, Any], *names: str) -> None:
    for name in names:
        if parameters.get(name) in (None, []):
            raise InvalidInputError(f"Invalid request: missing {name} parameter")
