"""Tells the language of a text."""

from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from dragoman import languages
from dragoman.server.text.rewrite import Edit, Rewrite
from dragoman.server.text.spans import find_patterns

SAMPLE = 2000
"""Characters that are read."""
SURE = 0.9
MIN_BYTES_TO_BE_SURE = 20


class Guess(NamedTuple):
    language: str
    confidence: float


@cache
def _identifier() -> Any:
    from py3langid import langid  # Its model takes a moment to load, and many servers never need it.

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


def _words(text: str) -> str:
    sample = text.lstrip()[:SAMPLE]
    words = Rewrite(sample, [Edit(span.start, span.end, " ") for span in find_patterns(sample)]).text
    return words.lower() if words.isupper() else words


def detect(text: str) -> list[Guess]:
    """Likeliest first. Text with no words has none."""
    if not any(map(str.isalpha, words := _words(text))):
        return []
    ranking = _identifier().rank(words.encode(errors="ignore"))
    return [Guess(language, float(confidence)) for language, confidence in ranking if language != "zxx"]


def choose(text: str, served: Collection[str]) -> Guess:
    """The likeliest of the served languages, unless the text is clearly in another, which is then returned."""
    guesses = detect(text)
    matches = (Guess(match, guess.confidence) for guess in guesses if (match := _served_as(guess.language, served)))
    likeliest = next(matches, Guess(next(iter(served)), 0))
    if not guesses or _served_as(guesses[0].language, served):
        return likeliest
    is_long = len(_words(text).strip().encode(errors="ignore")) >= MIN_BYTES_TO_BE_SURE
    is_clear = is_long and likeliest.confidence < (1 - SURE) / 10 and guesses[0].confidence > 0.3
    return guesses[0] if is_clear or languages.ANY_LANGUAGE in served else likeliest


def _served_as(language: str, served: Collection[str]) -> str | None:
    """The detector does not tell scripts apart, so `zh` may be served as `zh-Hant`."""
    same = (code for code in served if languages.base_language(code) == language)
    return languages.best_match(language, served) or next(same, None)
