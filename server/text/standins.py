"""Shows the model a stand-in for each protected span, and swaps them back in its output."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import chain, count, permutations
from typing import NamedTuple

import regex

from dragoman.server.text.rendition import Link
from dragoman.server.text.rewrite import Edit, Rewrite, overlap
from dragoman.server.text.spans import COUNT, ONE, Protected
from dragoman.tokenizer import Span


class Disguise(Enum):
    NONE = auto()
    """A glossary term as it stands: the model may well choose the wanted word itself, with the best grammar."""
    READABLE = auto()
    CODE = auto()
    """Read as a name."""
    NUMBER = auto()
    LONG_NUMBER = auto()


def disguises(span: Protected) -> Sequence[Disguise]:
    """In the order in which to try them."""
    if span.is_term and span.readable:
        return Disguise.NONE, Disguise.READABLE, Disguise.CODE, Disguise.LONG_NUMBER
    if span.readable:
        return Disguise.READABLE, Disguise.NUMBER if span.readable.isdigit() else Disguise.CODE, Disguise.LONG_NUMBER
    if span.is_number:
        return Disguise.NUMBER, Disguise.LONG_NUMBER, Disguise.CODE
    return Disguise.CODE, Disguise.NUMBER, Disguise.LONG_NUMBER


_CODES = ["ZQX", "XKV", "QJZ", "VXK", "KZJ", "JXQ", *map("".join, permutations("ZQXKV", 4))]
_NUMBERS = [str(number) for number in (37, 52, 68, 43, 79, 26, 84, 59, 73, 46, 92, 28, 63, 87, 34, 57)]
_PLURAL_NEXT = regex.compile(r" \p{Ll}{2,}s\b")
_LETTER = regex.compile(r"[\p{Cased}\d]")
MAX_ENDING = 3
"""Letters of inflection that may follow a glossary term."""


class Unmasked(NamedTuple):
    rewrite: Rewrite
    copies: list[Link]
    lost: list[Protected]
    glued: list[Protected]
    """Read as a name where a number seems meant: `ZQX-Dateien` for `ZQX files`."""


class _StandIn(NamedTuple):
    span: Protected
    shown: str
    expected: str
    disguise: Disguise
    padding: tuple[bool, bool]
    """Whether a space was put before it and after it, to part it from a word."""


class Mask:
    def __init__(
        self, text: str, spans: Sequence[Protected], failures: Mapping[Protected, int], copies: Callable[[str], bool]
    ) -> None:
        """A span moves on to its next disguise with each failure. `copies` tells what the model can read and write."""
        self._text, self._copies = text, copies
        self._stand_ins = list(self._choose(spans, failures)) if spans else []
        self.rewrite = Rewrite(
            text,
            (
                Edit(span.start, span.end, " " * before + shown + " " * after)
                for span, shown, _, _, (before, after) in self._stand_ins
            ),
        )

    def _choose(self, spans: Sequence[Protected], failures: Mapping[Protected, int]) -> Iterator[_StandIn]:
        text = self._text
        in_use = " ".join([text, *(span.readable for span in spans)]).upper()
        long_numbers = (code for code in map(str, count(48151, 1237)) if code not in in_use)
        supplies = {
            Disguise.CODE: chain((code for code in _CODES if code not in in_use and self._copies(code)), long_numbers),
            Disguise.NUMBER: chain((code for code in _NUMBERS if code not in in_use), long_numbers),
            Disguise.LONG_NUMBER: long_numbers,
        }
        for span in spans:
            *choices, last = disguises(span)
            usable = (kind for kind in choices[failures.get(span, 0) :] if self._can_wear(span, kind))
            disguise = next(usable, last)
            if disguise in supplies:
                code = next(supplies[disguise])
                before, after = (bool(_LETTER.fullmatch(text[at : at + 1])) for at in (span.start - 1, span.end))
                touches = any(other.end == span.start for other in spans)
                yield _StandIn(span, code, code, disguise, (before or touches, after))
            else:
                shown = text[span.start : span.end] if disguise is Disguise.NONE else span.readable
                yield _StandIn(span, shown, span.readable, disguise, (False, False))

    def _can_wear(self, span: Protected, disguise: Disguise) -> bool:
        if disguise is Disguise.NONE:
            return self._copies(self._text[span.start : span.end] + span.readable)
        if disguise is not Disguise.READABLE:
            return True
        is_ambiguous = span.readable != span.text and not span.is_term and span.readable in self._text
        return span.is_optional or (self._copies(span.readable) and not is_ambiguous)

    def remove(self, output: str) -> Unmasked:
        found: list[tuple[Edit, _StandIn]] = []
        for span, shown, *_ in self._stand_ins:  # A plural message counts a noun, and is no part of it.
            if span.text in (COUNT, ONE) and self._text.startswith(" ", span.end):
                output = re.sub(rf"(?<=\b{shown})-(?=[^\W\d])", " ", output)
        lost, glued = [], []
        for stand_in in sorted(self._stand_ins, key=lambda stand_in: -len(stand_in.expected)):
            span = stand_in.span
            taken = [edit[:2] for edit, _ in found]
            places = [
                place
                for place in _find(stand_in, self._text, output)
                if not any(overlap(place, other) for other in taken)
            ]
            is_code = stand_in.disguise not in (Disguise.NONE, Disguise.READABLE)
            if not places or (is_code and len(places) > 1):
                lost += [] if span.is_optional else [span]
                continue
            start, end = places[0]
            is_compounded = output[end : end + 1] == "-" and _PLURAL_NEXT.match(self._text, span.end)
            if stand_in.disguise is Disguise.CODE and is_compounded and not span.is_term:
                glued.append(span)
            start -= stand_in.padding[0] and output[start - 1 : start] == " " and start not in (t[1] for t in taken)
            end += stand_in.padding[1] and output[end : end + 1] == " " and end not in (t[0] for t in taken)
            starts_sentence = span.is_term and start == 0 and span.text.islower() and self._text[0].isupper()
            found.append((Edit(start, end, span.text.capitalize() if starts_sentence else span.text), stand_in))

        found.sort(key=lambda pair: pair[0])
        rewrite = Rewrite(output, _without_overlaps([edit for edit, _ in found]))
        copies = [Link(stand_in.span[:2], place) for (_, stand_in), place in zip(found, rewrite.places, strict=True)]
        return Unmasked(rewrite, copies, lost, glued)


def _find(stand_in: _StandIn, text: str, output: str) -> Iterator[Span]:
    expected = re.escape(stand_in.expected)
    if stand_in.span.is_term and stand_in.disguise in (Disguise.NONE, Disguise.READABLE):
        term, edge = stand_in.expected, r"[\p{Cased}\d]"
        endings = [0, MAX_ENDING] if len(term) > MAX_ENDING else [0]  # A short term begins too many other words.
        patterns = (rf"(?<!{edge}){expected}(?=\p{{Cased}}{{0,{ending}}}(?!{edge}))" for ending in endings)
        flags = 0 if term.isupper() else regex.IGNORECASE
        return (match.span() for pattern in patterns for match in regex.finditer(pattern, output, flags))
    if stand_in.expected.isdigit():
        expected = rf"(?<!\d)(?<!\d[.,]){expected}(?![.,]?\d)"
    elif stand_in.disguise is Disguise.CODE:
        expected = rf"(?i){expected}"
    elif stand_in.span.is_optional:
        start, end = stand_in.span[:2]  # It must stand as free in the output as it did in the text.
        before, after = ("" if re.match(r"\w", text[at : at + 1]) else r"\b" for at in (start - 1, end))
        expected = before + expected + after
    return (match.span() for match in re.finditer(expected, output))


def _without_overlaps(edits: list[Edit]) -> Iterator[Edit]:
    """Two stand-ins may both claim the space between them."""
    done = 0
    for start, end, text in edits:
        yield Edit(max(start, done), end, text)
        done = end
