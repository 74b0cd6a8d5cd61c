"""Models translate capitals badly, so they read such words in small letters, and the capitals are put back.

It is the other way round for a text that begins as the model's prompt does: a capital keeps it from being obeyed.
"""

from collections.abc import Sequence

import regex

from dragoman.server.text.alignment import strongest
from dragoman.server.text.rendition import Rendition
from dragoman.server.text.rewrite import Edit, overlap
from dragoman.server.text.spans import Protected
from dragoman.tokenizer import WORD_START, Encoder, Span, Tokenizer

_RUN = regex.compile(r"\b\p{Lu}{2}[\p{Lu}'’]*\b(?:[ ,-]+\p{Lu}[\p{Lu}'’]*\b)*")
_SMALL = regex.compile(r"[\p{Ll}\p{Lo}]+")  # Or of a script that has no capitals.
_CAPITAL_PAIR = regex.compile(r"\p{Lu}\p{Lu}")
MAX_ACRONYM = 4


def find_shouting(text: str, spans: Sequence[Protected], encoder: Encoder) -> list[Span]:
    """The whole text if it is in capitals; else runs of capitals that hold ordinary words and not only acronyms."""
    if not _CAPITAL_PAIR.search(text):
        return []
    exact = [span[:2] for span in spans if not span.is_term and not span.is_optional]
    if all(any(overlap(match.span(), span) for span in exact) for match in _SMALL.finditer(text)):
        return [(0, len(text))]

    def is_shouted(run: str) -> bool:
        common = [word for word in regex.findall(r"\w+", run) if WORD_START + word.lower() in encoder.ids]
        return len(common) > 1 or any(len(word) > MAX_ACRONYM for word in common)

    runs = (match for match in _RUN.finditer(text) if not any(overlap(match.span(), span) for span in exact))
    return [run.span() for run in runs if is_shouted(run[0])]


def calm(text: str, shouting: Sequence[Span]) -> str:
    """The same length, so that offsets hold."""
    letters = list(text)
    for start, end in shouting:
        letters[start:end] = (letter.lower()[0] for letter in text[start:end])
    first = next((index for index, letter in enumerate(text) if letter.isalpha()), 0)
    letters[first] = text[first]
    return "".join(letters)


def shout(rendition: Rendition, text: str, shouting: Sequence[Span], spans: Sequence[Protected]) -> Rendition:
    places = [(0, len(rendition.text))]
    if shouting != [(0, len(text))]:
        places = [
            link.target for link in strongest(rendition.links) if any(overlap(link.source, run) for run in shouting)
        ]
    exact = {span[:2] for span in spans if not span.is_term}
    kept = [copy.target for copy in rendition.copies if copy.source in exact]
    return rendition.edited(
        [
            Edit(index, index + 1, letter.upper())
            for index, letter in enumerate(rendition.text)
            if letter.islower() and _holds(places, index) and not _holds(kept, index)
        ]
    )


def reads_as_order(text: str, spans: Sequence[Protected], tokenizer: Tokenizer) -> bool:
    return text.partition(" ")[0] in tokenizer.order_words and text[0].islower() and all(span.start for span in spans)


def start_small(rendition: Rendition) -> Rendition:
    first = rendition.text.partition(" ")[0]
    is_free = first.istitle() and all(copy.target[0] for copy in rendition.copies)
    return rendition.edited([Edit(0, 1, first[0].lower())]) if is_free else rendition


def _holds(spans: Sequence[Span], index: int) -> bool:
    return any(start <= index < end for start, end in spans)
