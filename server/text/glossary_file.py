"""Reads a glossary as spreadsheets save it."""

import csv
from pathlib import Path

import regex

from dragoman import languages
from dragoman.errors import InvalidInputError, UnsupportedLanguageError
from dragoman.files import open_text

_HEADINGS = regex.compile(r"(?i)(?:source|target|src|tgt|term|translation|original)(?:[ _](?:term|text))?")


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
