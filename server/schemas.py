"""What a caller may ask, and what it gets back: the same in Python and over HTTP."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from dragoman.bundle import CANDIDATES, Device, Precision
from dragoman.errors import InvalidInputError
from dragoman.server.text.document import Format

Name = Annotated[str, StringConstraints(max_length=300)]
Names = Annotated[list[Name], Field(max_length=1000, fail_fast=True)]
Texts = str | Annotated[list[str], Field(fail_fast=True)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    text: Texts
    """One text, or a list of them."""
    target: Name | None = None
    """A BCP 47 code. It may be left out where only one is served."""
    source: Name | None = None
    """A BCP 47 code, or `auto`. If it is left out and several are served, it is detected."""
    model: Name | None = None
    """A name from `/models`. By default, the first model that serves the pair."""

    @property
    def items(self) -> list[str]:
        return [self.text] if isinstance(self.text, str) else self.text


class TranslateRequest(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "The house is small.", "target": "de"}]})

    format: Format = "text"
    """`raw` sends each item to the model as it is, with no splitting, protection or checks."""
    beam_size: int = Field(4, ge=1, le=CANDIDATES)
    """1 is greedy: about three times as fast, and a little worse."""
    length_penalty: float = Field(1.0, ge=0, le=3)
    """Hypotheses are ranked by log-probability / length ** length_penalty."""
    alternatives: int = Field(0, ge=0, lt=CANDIDATES)
    """Add up to this many other translations."""
    glossary: dict[str, str] | None = None
    """Terms, and what they must become."""
    alignment: bool = False
    """Add each word's counterpart."""
    attention: bool = False
    """Add every link between two words that has a weight of 0.02 or more."""
    split_sentences: bool = True
    """If false, a line is one sentence, unless it is too long for the model."""
    ignore_tags: Names = []
    """Elements to leave alone, in `html` and `xml`."""
    splitting_tags: Names = []
    """Elements that always end a sentence."""
    non_splitting_tags: Names = []
    """Elements that never end one."""
    stream: bool = False
    """Send server-sent events: each sentence as it is done, then the usage."""


class ScoreRequest(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "Good morning.", "translation": "Guten Morgen.", "target": "de"}]}
    )

    translation: Texts
    """Of the same shape as `text`."""
    tokens: bool = False
    """Add each token with its log-probability."""

    @property
    def translations(self) -> list[str]:
        return [self.translation] if isinstance(self.translation, str) else self.translation


class DetectRequest(BaseModel, extra="forbid", json_schema_extra={"examples": [{"text": "Das Haus ist klein."}]}):
    text: Texts


R = TypeVar("R", bound=BaseModel)


def validate(kind: type[R], /, **fields: Any) -> R:
    fields = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise explain(error.errors(include_input=False)) from None


def explain(errors: Sequence[Mapping[str, Any]]) -> InvalidInputError:
    """pydantic's findings, without the input that they are about."""
    messages = {}
    for error in errors[:10]:
        field = str(next((part for part in error["loc"] if part != "body"), "body"))[:40]
        if error["type"] == "json_invalid" or field == "body":
            return InvalidInputError(
                "The body must be a JSON object in UTF-8, sent as `content-type: application/json`."
            )
        if error["type"] == "extra_forbidden":
            messages[field] = "there is no such field"
        elif field in ("text", "translation") and error["type"] != "missing":
            messages[field] = "give a string, or a list of strings"
        else:
            messages[field] = error["msg"][0].lower() + error["msg"][1:]
    return InvalidInputError(" ".join(f"`{field}`: {message}." for field, message in messages.items()))


class Notice(TypedDict):
    code: str
    message: str


class WordLink(TypedDict):
    """Each side is a start and an end, counted in Unicode code points."""

    source: list[int]
    target: list[int]
    weight: float


class Alternative(TypedDict):
    text: str
    score: float | None


class Translation(TypedDict):
    text: str
    source: str
    target: str
    score: float | None
    warnings: list[Notice]
    pivot: NotRequired[str]
    source_confidence: NotRequired[float]
    alternatives: NotRequired[list[Alternative]]
    alignment: NotRequired[list[WordLink]]
    attention: NotRequired[list[WordLink]]


class Usage(TypedDict):
    source_tokens: int
    target_tokens: int


class Summary(TypedDict):
    model: str
    usage: Usage


class TranslateReply(Summary):
    translations: list[Translation]


class Piece(Translation):
    """A part of a streamed translation. Its offsets count from the start of the whole."""

    index: int


class TokenScore(TypedDict):
    token: str
    log_prob: float


class PairScore(TypedDict):
    log_prob: float | None
    token_count: int | None
    score: float | None
    warnings: list[Notice]
    tokens: NotRequired[list[TokenScore] | None]


class ScoreReply(TypedDict):
    scores: list[PairScore]
    model: str


class Detection(TypedDict):
    language: str | None
    confidence: float


class DetectReply(TypedDict):
    detections: list[Detection]


class ModelInfo(TypedDict):
    name: str
    sources: list[str]
    targets: list[str]
    device: Device
    precision: Precision
    max_tokens: int


class ModelsReply(TypedDict):
    models: list[ModelInfo]


class ErrorReply(TypedDict):
    error: Notice


class Status(TypedDict):
    status: Literal["ok"]
