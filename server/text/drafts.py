"""What the text code asks of a model, what it gets back, and the one check that needs the model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from dragoman.server.text.alignment import Attention
from dragoman.server.text.rendition import Cost
from dragoman.tokenizer import Tokenizer

DOUBTFUL_SCORE = -0.6
"""A model is unsure of what it invents, so only a lower score is worth a second pass."""
MIN_GAIN = 2
"""Reading the text raises a true translation's score by at least this."""


class Draft(NamedTuple):
    text: str
    """With `letters.UNKNOWN` for the unknown token."""
    cost: Cost
    complete: bool = True
    tokens: Sequence[int] = ()


class Model(Protocol):
    tokenizer: Tokenizer
    target_language: str
    alternatives: int
    is_led: bool
    """Whether it came from `with_lead`."""

    def fits(self, text: str) -> bool: ...

    async def translate(self, text: str, retries: int) -> list[Draft]:
        """Best first. A retry searches more widely."""

    async def judge(self, text: str, beginning: str) -> float:
        """The log-probability that the translation begins so."""

    def with_lead(self) -> "Model":
        """The same model, made to start by copying a mark that is put before the text. Its drafts leave that out."""

    async def score_blind(self, draft: Draft) -> float:
        """Its score as the translation of a text that says nothing."""

    async def attend(self, text: str, draft: Draft) -> Attention: ...


async def is_unrelated(draft: Draft, model: Model) -> bool:
    """Whether the model would have written this nearly as readily without the text."""
    score = draft.cost.score or 0
    return draft.complete and score < DOUBTFUL_SCORE and score - await model.score_blind(draft) < MIN_GAIN
