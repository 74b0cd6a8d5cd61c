"""Tells a translation that went wrong from one that did not, without knowing either language."""

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum

import regex

from dragoman.tokenizer import Span


class Fault(Enum):
    """Its name in lower case is the warning's code. A heavier fault makes a worse translation."""

    SPAN_LOST = 100, "A protected span or a glossary term was lost."  # Always mended, so never reported.
    EMPTY = 50, "The model wrote nothing, so the text was left as it is."
    UNRELATED = 30, "The translation seems to have little to do with the text."
    CUT_OFF = 20, "The model did not finish, so the end may be missing."
    LOOP = 20, "The translation repeats itself."
    TOO_SHORT = 10, "The translation is far shorter than the text, so something may be missing."
    TOO_LONG = 10, "The translation is far longer than the text."
    NUMBER_CHANGED = 8, "A number is missing or has changed."
    UNTRANSLATED = 6, "The model left all or most of the text as it was."
    LABEL_LOST = 5, "The words before the colon may be missing."
    FRAGMENTED = 4, "The words around a protected span were translated separately, so the grammar may be wrong."
    UNKNOWN_CHARACTER = 2, "The model wrote a character that is not in its vocabulary, and it was left out."
    GLUED = 1, "A placeholder that may stand for a number was joined to a word."

    def __init__(self, weight: int, message: str) -> None:
        self.weight, self.message = weight, message


def weigh(faults: Iterable[Fault]) -> int:
    return sum(fault.weight for fault in faults)


WIDE = regex.compile(r"[\p{East_Asian_Width=W}\p{East_Asian_Width=F}]")
_NUMBER = re.compile(r"\d+(?:(?:[.,:'’]|\s(?=\d{3}\b))\d+)*")
_DIGITS = re.compile(r"\d+")
_MISPUNCTUATED = re.compile(r"\d{1,3}([.,])(?:\d{3}\1)+\d\d?")  # 1.234.56
_WORD = re.compile(r"\w+")
_LABEL = re.compile(r"[^:]{1,40}:\s")
_SMALL_WORDS = regex.compile(r"(?:\b\p{Ll}{2,}\W+){3}")
MAX_SPELLED_OUT = 12
"""Numbers up to this one are often written as words."""
MAX_LOOP_WORDS = 8


def find_faults(source: str, translation: str) -> set[Fault]:
    if not any(map(str.isalnum, translation)):
        return {Fault.EMPTY}
    expected, size = _size(source), _size(translation)
    tests = {
        Fault.TOO_SHORT: size < 0.6 * expected - 10,
        Fault.TOO_LONG: size > 2.5 * expected + 25,
        Fault.LOOP: _loops(source, translation),
        Fault.NUMBER_CHANGED: changed_numbers(source, translation),
        Fault.UNTRANSLATED: translation == source and _SMALL_WORDS.search(source),
        Fault.LABEL_LOST: _LABEL.match(source) and not {":", "："} & set(translation),
    }
    return {fault for fault, is_found in tests.items() if is_found}


def is_mostly_copied(source: str, translation: str) -> bool:
    """Of the words in lower case. A foreign quotation is too, so this is only for a model that is known to copy."""
    read = {word for word in _WORD.findall(source) if word.islower()}
    return len(read.intersection(_WORD.findall(translation.lower()))) > max(len(read) / 2, 1)


def _size(text: str) -> int:
    """An ideograph says about as much as three letters."""
    return len(text) if text.isascii() else len(text) + 2 * len(WIDE.findall(text))


def _loops(source: str, translation: str) -> bool:
    words = _WORD.findall(translation.lower())
    is_phrase = source.count(" ") < 3 and not WIDE.search(source)
    if not is_phrase and len(set(zip(words, words[1:], strict=False))) >= len(words) - 1:  # noqa: RUF007
        return False  # No pair of words comes twice, which is the usual case and quick to see.
    return _repeats(words) > max(_repeats(_WORD.findall(source.lower())), 1 if is_phrase else 2)


def _repeats(words: list[str]) -> int:
    """The most times that any few words come in a row."""
    most = 1
    for period in range(1, MAX_LOOP_WORDS + 1):
        run = 0
        for word, later in zip(words, words[period:], strict=False):
            run = run + 1 if word == later else 0
            most = max(most, 1 + run // period)
    return most


def changed_numbers(source: str, translation: str) -> list[Span]:
    """The source's numbers that did not come through. Separators, digits of another script and the clock may differ."""
    if not (numbers := list(_NUMBER.finditer(source))):
        return []
    read, written = [_groups(number[0]) for number in numbers], [_groups(n) for n in _NUMBER.findall(translation)]
    whole_read, whole_written = (set(map(_value, side)) for side in (read, written))
    known = {form for groups in read for group in groups for form in _forms(group)}
    # A number with a part that came from nowhere, as 6.30 for 6, accounts for nothing.
    explained = [groups for groups in written if _value(groups) in whole_read or known.issuperset(groups)]
    parts = {group for groups in explained for group in groups}

    def came_through(groups: list[str]) -> bool:
        if _value(groups) in whole_written or all(parts & _forms(group) for group in groups):
            return True
        is_small = len(groups) == 1 and len(groups[0]) <= 2 and int(groups[0]) <= MAX_SPELLED_OUT
        return is_small and len(explained) == len(written)

    return [number.span() for number, groups in zip(numbers, read, strict=True) if not came_through(groups)]


def _value(groups: list[str]) -> str:
    """Only groups of three join up: 1,000 is 1000, but 3.5 is not 35."""
    return "".join(group if len(group) == 3 or not index else f".{group}" for index, group in enumerate(groups))


def _groups(number: str) -> list[str]:
    if _MISPUNCTUATED.fullmatch(number):
        return [number]
    groups = ["".join(str(unicodedata.decimal(digit)) for digit in group) for group in _DIGITS.findall(number)]
    return groups[:1] if groups[1:] == ["00"] else groups


def _forms(group: str) -> set[str]:
    """The digits, and the same as an hour of either clock, without a leading zero, or as a decade."""
    if len(group) > 2:
        return {group, group[2:]} if re.fullmatch(r"(19|20)\d0", group) else {group}
    value = int(group)
    return {group, *(form for hour in (value, (value + 12) % 24) for form in (str(hour), f"{hour:02}"))}
