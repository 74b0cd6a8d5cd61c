"""Terms that must be translated in a given way."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dragoman.errors import InvalidInputError, TooLargeError
from dragoman.server.text.rewrite import overlap
from dragoman.server.text.sentences import WORD
from dragoman.server.text.spans import Protected

MAX_ENTRIES = 100_000
MAX_TERM_LENGTH = 200
Words = tuple[str, ...]


class Glossary:
    """Matches whole words, in any letter case unless the term is in capitals."""

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._in_capitals: dict[Words, str] = {}
        self._in_any_case: dict[Words, str] = {}
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)  # by first word
        for number, (term, translation) in enumerate(entries):
            if number == MAX_ENTRIES or max(len(term), len(translation)) > MAX_TERM_LENGTH:
                raise TooLargeError(f"A glossary may hold {MAX_ENTRIES} terms of up to {MAX_TERM_LENGTH} characters.")
            words, translation = _words(term), " ".join(translation.split())
            if not words or not translation:
                raise InvalidInputError("A glossary entry is blank. Give each term a translation.")
            table, key = (self._in_capitals, words) if term.isupper() else (self._in_any_case, _fold(words))
            if table.setdefault(key, translation) != translation:
                raise InvalidInputError(f"The glossary gives {term!r} as both {table[key]!r} and {translation!r}.")
            self._lengths[words[0].casefold()].add(len(words))

    def find(self, text: str, spans: Sequence[Protected]) -> list[Protected]:
        """The terms in a sentence, longest first, but for those that cut into one of its protected spans."""
        places = [match.span() for match in WORD.finditer(text)]
        words = tuple(_normal(text[start:end]) for start, end in places)
        folded, found = _fold(words), []
        for first, word in enumerate(folded):
            for length in self._lengths.get(word, ()):
                run = slice(first, first + length)
                translation = self._in_capitals.get(words[run]) or self._in_any_case.get(folded[run])
                if translation and run.stop <= len(words):
                    found.append(
                        Protected(places[first][0], places[run.stop - 1][1], translation, translation, is_term=True)
                    )
        chosen: list[Protected] = []
        for term in sorted(found, key=lambda term: term.start - term.end):
            cuts = any(0 < overlap(term[:2], span[:2]) < span.end - span.start for span in spans)
            if not cuts and not any(overlap(term[:2], other[:2]) for other in chosen):
                chosen.append(term)
        return chosen


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("’", "'")


def _words(term: str) -> Words:
    return tuple(WORD.findall(_normal(term)))


def _fold(words: Words) -> Words:
    return tuple(map(str.casefold, words))
