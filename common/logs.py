"""Logging: JSON lines for a machine, and plain ones for a person. No user's text goes into either."""

import json
import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from tqdm import tqdm

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def set_up(level: str, as_json: bool) -> None:
    root = logging.getLogger()
    root.handlers = [_Handler(as_json)]
    root.setLevel(logging.WARNING)
    logging.getLogger("dragoman").setLevel(level.upper())
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def fields_of(record: logging.LogRecord) -> dict[str, Any]:
    fields: dict[str, Any] = dict(getattr(record, "fields", {}))
    if request := request_id.get():
        fields["request_id"] = request
    if record.exc_info and record.exc_info[0]:  # An exception's message may quote the text, so it is left out.
        frames = traceback.extract_tb(record.exc_info[2])
        fields["exception"] = record.exc_info[0].__name__
        fields["trace"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return fields


class _Handler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        level, message, fields = record.levelname.lower(), record.getMessage(), fields_of(record)
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            sys.stderr.write(json.dumps({"time": time, "level": level, "message": message} | fields) + "\n")
        else:
            details = (f"{name}={value}" for name, value in fields.items())
            tqdm.write(" ".join([message if level == "info" else f"{level}: {message}", *details]), sys.stderr)
