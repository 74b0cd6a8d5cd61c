"""Terms that must be translated in a given way."""

import csv
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import regex

from dragoman import languages
from dragoman.errors import InvalidInputError, TooLargeError, UnsupportedLanguageError
from dragoman.files import open_text
from dragoman.server.text.rewrite import overlap
from dragoman.server.text.sentences import WORD
from dragoman.server.text.spans import Protected

MAX_ENTRIES = 100_000
MAX_TERM_LENGTH = 200
_HEADINGS = regex.compile(r"(?i)(?:source|target|src|tgt|term|translation|original)(?:[ _](?:term|text))?")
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
                    found.append(Protected(places[first][0], places[run.stop - 1][1], translation, translation, is_term=True))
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


def read_glossary(path: Path, source: str, target: str) -> list[tuple[str, str]]:
    """From a TSV or CSV file of two columns, or of one column for each language under a header of their codes."""
    with open_text(path) as file:
        lines = file.read().splitlines(keepends=True)
    tables = ([[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark)] for mark in "\t;,|")
    try:
        rows = [row for row in max(tables, key=lambda table: sum(len(row) > 1 for row in table)) if any(row)]
    except csv.Error as error:
        raise InvalidInputError(f"{path} is not a TSV or CSV file: {error}.") from None
    while rows and sum(map(bool, rows[0])) < 2 and any(sum(map(bool, row)) > 1 for row in rows[1:3]):
        del rows[0]  # A title.
    header = rows[0] if rows else []
    columns = [_column(header, language) for language in (source, target)]
    if columns[0] is not None and columns[1] is not None:
        cells = ((dict(enumerate(row)).get(column, "") for column in columns if column is not None) for row in rows[1:])
        return [(term, translation) for term, translation in cells if term and translation]
    if columns != [None, None] and all(_language(cell) for cell in header if cell):
        raise InvalidInputError(f"The header of {path} has no column for {source if columns[0] is None else target}.")
    if header and all(_HEADINGS.fullmatch(cell) for cell in header if cell):
        del rows[0]
    if faulty := next((row for row in rows if len(row) < 2 or any(row[2:])), None):
        raise InvalidInputError(
            f"{path} needs two columns, or a header of language codes; the row that starts {faulty[0][:40]!r} differs."
        )
    return [(row[0], row[1]) for row in rows if row[0] and row[1]]


def _column(header: list[str], language: str) -> int | None:
    codes = [_language(cell) for cell in header]
    match = languages.best_match(language, filter(None, codes))
    names = [cell.casefold() for cell in header]
    if not match and (name := languages.english_name(language).casefold()) in names:
        return names.index(name)
    return codes.index(match) if match else None


def _language(cell: str) -> str | None:
    try:
        return languages.normalize(cell) if regex.fullmatch(r"[A-Za-z]{2,3}(?:[-_]\w+)*", cell) else None
    except UnsupportedLanguageError:
        return None
