"""Finds what must come out of a translation byte for byte."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from dragoman.server.text.checks import WIDE

OBJECT = "\ufffc"
"""Stands in a passage for something that is not text, such as a code element."""
COUNT, ONE = "\ufff9", "\ufffa"
"""The same, for the number in a plural message, and in its singular branch."""


class Protected(NamedTuple):
    start: int
    end: int
    text: str
    """What the translation must hold."""
    readable: str = ""
    """A spelling that the model can read and is likely to copy."""
    is_number: bool = False
    is_term: bool = False
    is_optional: bool = False
    """An ordinary word in an unusual spelling: restored if the model copies it, and otherwise translated."""

    def moved(self, distance: int) -> "Protected":
        return self._replace(start=self.start + distance, end=self.end + distance)


# Every repeat is bounded or cannot start again inside itself, so a search takes linear time.
_PATTERN = regex.compile(
    r"""
      (?P<placeholder>
          [\ufffc\ufff9\ufffa]
        | [$\#%]?\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]{0,200}+\}){0,200}+\}){0,200}+\}   # {a} {{a.b}} ${A} {% if %}
        | %\w{2,60}+%(?!\w) | %%
        | %(?:\d{1,2}\$|\(\w{1,60}\)|<\w{1,60}>)?[-+\#0]?(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?
            (?:hh?|ll?|[zjt])?(?:(?<!\d%)|(?![a-z]{2}))[sdiufFeEgGxXocpvqr@]
        | %L?\d{1,2}(?!\d) (?<!\d%\d+)
        | \$\([\w.]{1,60}\) | \$t\([^()\n]{1,100}\) | \$[A-Za-z_]\w*+\$? | \[\[[^\[\]\n]{1,100}\]\]
        | (?<![\w:]):[a-z_][a-z_\d+-]++:? | (?<!\w)__\w+?__(?!\w) (?<=\b\w{5,64})
      )
    | (?P<code>
          (?<!`)(?P<ticks>`{1,3}+)[^`\n]{1,1000}+(?P=ticks)
        | </?[A-Za-z\d][^<>\n]{0,300}+> | &\#?\w{1,30};| \\[nrt] | \x1b\[[\d;]{0,20}[A-Za-z]
        | (?<=\])\([^()\s]{1,2000}+\)                                              # a Markdown link's address
        | (?<![\w+.-])(?:[A-Za-z][A-Za-z\d+.-]{1,20}://|www\.|mailto:)
            (?:[^\s<>"()\[\]\ufffc\p{Han}\u3000-\u303f\uff00-\uffef]|\([^\s()]{0,200}+\)|\[[^\s\[\]]{0,60}+\])+
            (?<![.,;:!?'’”»])
        | (?<![\w.+%-])[\w.+%-]++@[\w-]++(?:\.[\w-]++)+
        | (?<![\w/.~\\:@+-])(?:~|\.\.?)?(?:/[\w.~@+-]++)++/?(?<!\.)                   # /usr/bin
        | (?<![\w/.~\\:@+-])(?:~|\.\.?)?(?:/[\w.~@+-]+)+(?<!\.)(?=\.)
        | (?<![\w\\])(?:[A-Za-z]:|\\)(?:\\[\w.~$-]+)+\\?(?<!\.)                     # C:\Users
        | (?<![\w/.-])[\w-]++(?:[/.][\w-]++)*?\.[a-z][a-z\d]{1,7}(?![\w-]|\.\w)(?<!\b\w\.\w+|\d\.[ap]m)
            (?:/[\w/.%?=&\#~+-]*(?<![.?]))?+(?:\(\))?                              # src/main.py, example.org/a
        | (?<![\w-])--?[a-z][\w-]*+(?<=--[\w-]+|\s-\w)(?:=\S+(?<![.,]))?            # --dry-run
        | (?<![\w&])[@\#][A-Za-z_]\w*+
        | (?<![\w-])\p{ASCII_Hex_Digit}{8}(?:-\p{ASCII_Hex_Digit}{4,12}){4}
        | (?<![A-Za-z\d_])(?:[A-Za-z\d_]{50,}+|[A-Za-z_]\w{0,60}+\(\)|_*+[A-Za-z\d]++(?:_++[A-Za-z\d]++)++_*+)
      )
    | (?P<name>
          (?<![\p{Cased}\d])(?=[A-Za-z\d]*?(?:[A-Za-z]\d|[a-z][A-Z]))(?!\d+[hx]\d+\b)[A-Za-z\d]++(?!\p{Cased})
        | (?<![\d.])\d++(?:\.\d++){2,}+(?<!\.\d{3}|\.\d\d?\.\d{4})                  # 1.2.3, but no date or sum
      )
    | (?P<emoji>(?:\p{Regional_Indicator}|(?=\p{Extended_Pictographic}|[\d\#*]\ufe0f?\u20e3)\X)++)
    """,
    regex.VERBOSE,
)
_SUSPECT = re.compile(r"""[^A-Za-z\d ,.'"’“”?!;:()-]|[a-z][A-Z]|[A-Za-z]\d|[.:]\w|(?<!\w)-|\(\)|\]\(|\w{50}""")
"""Most sentences have none of these, and this is far quicker to find out."""
_COUNTS = regex.compile(
    rf"{COUNT}|%.*[diuf]|.*(?<![a-z])(?i:n|num|number|count|total|amount|quantity|qty|size)(?![a-z]).*|.*Count\W*"
)
MAX_READABLE = 12
"""A model miscopies longer names."""


def find_patterns(text: str) -> list[Protected]:
    """Placeholders, code, addresses, identifiers and emoji."""
    spans = []
    for match in _PATTERN.finditer(text) if _SUSPECT.search(text) else ():
        found = match[0]
        readable = found if match["name"] and len(found) <= MAX_READABLE else "1" if found == ONE else ""
        is_number = bool(match["placeholder"] and _COUNTS.fullmatch(found))
        spans.append(Protected(*match.span(), found, readable, is_number))
    return spans


_UNIT = regex.compile(r"\p{Sc}?\d[\d.,]*(?<=\d)[\p{No}\p{Sc}]?(?!\p{Cased})|(?:(?=[\p{Cased}\p{N}])\X)+|\p{RI}+|\X")
r"""A sum of money, a word in an alphabet, or one character. On a run of flags, \X would take quadratic time."""
_UNDECOMPOSED = str.maketrans(
    dict(zip("łŁøØđĐðÐħĦıß‐‑", [*"lLoOdDdDhHi", "ss", "-", "-"], strict=True))
    | {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "þ": "th", "Þ": "Th", "⁄": "/"}
)
INVISIBLE = r"\s\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff"
"""`spacing.py` puts these back."""
_LEFT_TO_THE_MODEL = re.compile(rf"[{INVISIBLE}\u200c\u200d]")


def find_unreadable(text: str, keeps: Callable[[str], bool]) -> Iterator[Protected]:
    """Words and signs that the tokenizer would drop or alter."""
    if keeps(text):
        return
    for match in _UNIT.finditer(text):
        unit = _LEFT_TO_THE_MODEL.sub("", match[0])
        if keeps(unit):
            continue
        readable = "".join(c if keeps(c) else plain_spelling(c) for c in unicodedata.normalize("NFC", unit))
        if not keeps(readable):
            readable = ""
        if readable and WIDE.match(unit) and not unit.isalnum():
            continue  # Wide punctuation, which the translation has its own forms of.
        is_word = readable.isalpha() and (unit.islower() or readable == unicodedata.normalize("NFC", unit))
        is_number = any(map(str.isdigit, unit)) and not any(map(str.isalpha, unit))
        yield Protected(*match.span(), match[0], "" if is_number else readable, is_number, is_optional=is_word)


def plain_spelling(text: str) -> str:
    """Without accents, ligatures and the like."""
    parts = unicodedata.normalize("NFKD", text).translate(_UNDECOMPOSED)
    return "".join(part for part in parts if not unicodedata.combining(part))


def combine(spans: Iterable[Protected], text: str) -> list[Protected]:
    """Sorts spans, and joins those that overlap. Opaque neighbours become one, so that they need one stand-in."""
    combined: list[Protected] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, not span.is_term, bool(span.readable))):
        last = combined[-1] if combined else None
        if last and span.end <= last.end:
            if last.readable and not last.is_term and not span.readable and last.text != ONE:
                combined[-1] = last._replace(readable="")
        elif last and (span.start < last.end or (_are_opaque(last, span) and not text[last.end : span.start].strip())):
            combined[-1] = Protected(last.start, span.end, "")
        else:
            combined.append(span)
    return [span if span.text else span._replace(text=text[span.start : span.end]) for span in combined]


def _are_opaque(*spans: Protected) -> bool:
    return not any(span.readable or span.is_term or span.is_number for span in spans)


def has_words(text: str, spans: Iterable[Protected]) -> bool:
    """Whether a letter is left outside the spans, which must be in order."""
    done = 0
    for span in spans:
        if span.is_optional or any(map(str.isalpha, text[done : span.start])):
            return True
        done = span.end
    return any(map(str.isalpha, text[done:]))
