"""Errors that a user can act on. Each message names the cause and, where there is one, the cure."""


class DragomanError(Exception):
    """The base of them all. `code` is the stable name that the HTTP API reports."""

    code = "internal_error"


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


class DeadlineError(DragomanError):
    code = "deadline_exceeded"


class EngineError(DragomanError):
    code = "engine_failed"
