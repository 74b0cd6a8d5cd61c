"""dragoman: a self-hosted machine-translation server."""

import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this once, when it is first imported, and every entry point passes through here before that.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from dragoman.server.translator import Translator

__all__ = ["DEFAULT_MODEL", "Translator"]

DEFAULT_MODEL = "google-t5/t5-small"


def __getattr__(name: str) -> Any:
    if name != "Translator":
        raise AttributeError(f"module 'dragoman' has no attribute {name!r}")
    from dragoman.server.translator import Translator  # Late, so that `dragoman --help` and training stay light.

    return Translator
