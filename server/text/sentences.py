"""Where to cut text. All that lies between the pieces is copied, so no space or line break is lost."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

import regex
import sentencex

from dragoman.server.text.spans import INVISIBLE, Protected, find_patterns, has_words
from dragoman.tokenizer import Span

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = regex.compile(rf"[^\W{_UNSPACED}]+|\p{{RI}}{{2}}|(?=\S)\X")
"""A word or a sign. In scripts without spaces, a character."""

MAX_CHARACTERS = 1000
"""Longer sentences are cut before they are tokenized."""
WINDOW = 20_000
_LINE = re.compile(r"\S[^\n\v\f\r\x1c-\x1e\x85\u2028\u2029]*")
_WIDE_GAP = re.compile(r"\s{3,}|\s?\t\s?")
"""It ends a sentence, as a line break does."""
_PICTURE = r"[\p{So}\p{Extended_Pictographic}\p{Emoji_Modifier}\ufe0f\u200d\u20e3\U000e0020-\U000e007f]"
_LEAD = regex.compile(
    rf"(?:[{INVISIBLE}\p{{Cc}}•·‣]|{_PICTURE}|(?:[-–—*+>|=]++|\#++|\[[ xX]\]|\(?\d{{1,3}}[.)]|\(?[a-z]\))(?=\s))*+"
)
_TAIL = regex.compile(rf"(?r)(?:[{INVISIBLE}\p{{Cc}}…|]|\.\.\.|{_PICTURE}|(?<=\s)[-*=\#]++)*+")
_LABEL = regex.compile(r"(?:\p{Ll}[\w ]{0,40}|(?i:translate) [\w ]{1,40}):\s")
"""A model that was trained on several tasks would take it for an order."""
_BOUNDARIES = [
    regex.compile(pattern)
    for pattern in (
        r"(?<=[.!?…][\"”’)]?)\s+",
        r"[;:]\s+|(?<=[；：。])|\s+[-–—|]+\s+",
        r",\s+|(?<=[，、])",
        r"\s+",
        r"(?!\p{M})",
    )
]


def split(text: str, language: str | None) -> Iterator[tuple[Span, list[Protected]]]:
    """The sentences that have a letter, each with its protected spans counted from its own start.

    With no language, a line is one sentence.
    """
    for offset, line, spans in _cells(text):
        cuts = [cut for cut in _sentence_starts(line, language) if not _is_inside(cut, spans)] if language else []
        for sentence in pairwise([0, *cuts, len(line)]):
            for start, end in _bounded(line, trim(line, sentence, spans), spans):
                if any(map(str.isalpha, line[start:end])):  # Even a protected word may be in the glossary.
                    yield (offset + start, offset + end), spans_within(spans, (start, end))


def _cells(text: str) -> Iterator[tuple[int, str, list[Protected]]]:
    for line in _LINE.finditer(text):
        spans = find_patterns(line[0])
        gaps = (gap.span() for gap in _WIDE_GAP.finditer(line[0]) if not _is_inside(gap.start(), spans))
        for (_, start), (end, _) in pairwise([(0, 0), *gaps, (len(line[0]), 0)]):
            yield line.start() + start, line[0][start:end], spans_within(spans, (start, end))


def _sentence_starts(line: str, language: str) -> Iterator[int]:
    done = 0
    while True:  # A window at a time, since the library takes more than linear time on some text.
        window = line[done : done + WINDOW]
        starts = [done + found["start_index"] for found in sentencex.get_sentence_boundaries(language, window)]
        for start in starts:
            if start > done:
                yield start
            if label := _LABEL.match(line, start):
                yield label.end()
        if done + WINDOW >= len(line):
            return
        done = max(starts[-1] if starts else 0, done + WINDOW // 2)


def trim(text: str, piece: Span, spans: Sequence[Protected]) -> Span:
    """Without the white space, bullets and pictures at its ends."""
    start, end = piece
    lead = _LEAD.match(text, start, max(start, end)).end()  # type: ignore[union-attr]
    start = _outside(lead, spans, towards=0)
    tail = _TAIL.match(text, start, max(start, end)).start()  # type: ignore[union-attr]
    tail -= bool(_LABEL.fullmatch(text, start, tail + 1))  # Its colon makes it an order.
    return start, max(start, _outside(tail, spans, towards=1))


def strip(text: str, piece: Span, spans: Sequence[Protected]) -> Span:
    """Without the white space and commas at its ends."""
    start, end = piece
    if spans_within(spans, piece) and not has_words(text[start:end], spans_within(spans, piece)):
        return piece
    start = _outside(end - len(text[start:end].lstrip(" ,;:")), spans, towards=0)
    return start, _outside(start + len(text[start:end].rstrip(" ,;:")), spans, towards=1)


def _bounded(text: str, piece: Span, spans: Sequence[Protected]) -> Iterator[Span]:
    start, end = piece
    while end - start > MAX_CHARACTERS:
        reach = _outside(start + MAX_CHARACTERS, spans, towards=1)
        gap = best_gap(text, (start, reach), spans) or (reach, reach)
        yield trim(text, (start, gap[0]), spans)
        start = trim(text, (gap[1], min(gap[1] + MAX_CHARACTERS, end)), spans)[0]
    yield start, end


def best_gap(text: str, piece: Span, spans: Sequence[Protected]) -> Span | None:
    """Where to cut a piece in two: at the strongest kind of boundary that is not near an end, as central as can be."""
    start, end = piece
    margin = max((end - start) // 6, 1)
    for boundary in _BOUNDARIES:
        gaps = (match.span() for match in boundary.finditer(text, start, end))
        usable = [
            gap
            for gap in gaps
            if start + margin <= gap[0] and gap[1] <= end - margin and not any(_is_inside(at, spans) for at in gap)
        ]
        if usable := [gap for gap in usable if not spans_within(spans, gap)]:
            return min(usable, key=lambda gap: abs(sum(gap) - start - end))
    return None


def spans_within(spans: Sequence[Protected], piece: Span) -> list[Protected]:
    """Counted from the piece's start."""
    first = bisect_left(spans, piece[0], key=lambda span: span.start)
    last = bisect_right(spans, piece[1], key=lambda span: span.end)
    return [span.moved(-piece[0]) for span in spans[first:last]]


def _outside(offset: int, spans: Sequence[Protected], towards: int) -> int:
    """The offset, or if it is inside a span, that span's start (0) or end (1)."""
    index = bisect_left(spans, offset, key=lambda span: span.start) - 1
    return (spans[index].start, spans[index].end)[towards] if index >= 0 and offset < spans[index].end else offset


def _is_inside(offset: int, spans: Sequence[Protected]) -> bool:
    return _outside(offset, spans, towards=0) != offset
