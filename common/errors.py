"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


class DragomanError(Exception):
    """The base of them all. `code` is the stable name that the HTTP API reports."""

    code = "internal_error"
    item: int | None = None
    """The index of the text at fault, if it is one text's."""


def map_items(read: Callable[[str], T], texts: Iterable[str]) -> list[T]:
    """An error learns the index of the text that raised it."""
    results = []
    try:
        for text in texts:
            results.append(read(text))
    except DragomanError as error:
        error.item = len(results)
        raise
    return results


class SetupError(DragomanError):
    """A model, file or device cannot be used."""

    code = "setup_failed"


class InvalidInputError(DragomanError):
    code = "invalid_input"


class UnsupportedLanguageError(InvalidInputError):
    code = "unsupported_language"


class TooLargeError(DragomanError):
    code = "too_large"


class UnavailableError(DragomanError):
    """The same request may succeed later."""

    code = "unavailable"


class OverloadedError(UnavailableError):
    code = "overloaded"


class MissingKeyError(DragomanError):
    code = "unauthorized"


class WrongKeyError(MissingKeyError):
    pass


class RateLimitError(DragomanError):
    code = "rate_limited"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class DeadlineError(DragomanError):
    code = "deadline_exceeded"


class EngineError(DragomanError):
    code = "engine_failed"
