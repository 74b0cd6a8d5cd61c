"""HTML or XML as a tree of offsets into its source.

Parsers that build a DOM rewrite the markup, and `html.parser` takes quadratic time on unclosed tags in Pythons that we
support. Nothing here expands or fetches an entity.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from dragoman.errors import TooLargeError
from dragoman.tokenizer import Span

MAX_DEPTH = 256

# Whatever is left open runs to the end, so nothing is scanned twice.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <!\[CDATA\[(?P<cdata>.*?)(?:\]\]>|\Z)
      | <\?(?:(?:(?!<\?).)*?\?>|[^>]*+>?)       # As XML ends it, or else as HTML does
      | <!(?:[^>\[]++|\[.*?(?:\](?=\s*+>)|\Z))*+>?
      | <(?P<slash>/)?(?P<name>[^\W\d][^\s/>]*+)(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?)*+(?P<shut>>)?""",
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([^\s/>=]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s>]++)))?""")
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_RAW_TEXT = {name: re.compile(rf"</{name}(?=[\s/>])|\Z", re.IGNORECASE) for name in ("script", "style", "textarea")}
_CELLS = {"td", "th"}
_ENDS_OPEN = {
    **{name: {name, "p"} for name in ("p", "li", "option")},
    **{name: {"dt", "dd", "p"} for name in ("dt", "dd")},
    **{name: {*_CELLS, "p"} for name in _CELLS},
    "tr": {*_CELLS, "tr", "p"},
}
"""The HTML elements that a start tag closes."""


class Attribute(NamedTuple):
    value: Span
    quote: str


class Text(NamedTuple):
    span: Span
    is_cdata: bool = False


@dataclass(eq=False)
class Element:
    """Comments and stray end tags are empty elements with no name."""

    name: str
    opening: Span
    closing: Span | None = None
    children: "list[Element | Text]" = field(default_factory=list)
    end: int = 0

    def attributes(self, source: str) -> dict[str, Attribute]:
        start, end = self.opening
        matches = _ATTRIBUTE.finditer(source, start + 1 + len(self.name), end - 1) if self.name else ()
        return {
            match[1].lower(): Attribute(match.span(group), {2: '"', 3: "'"}.get(group, ""))
            for match in matches
            if (group := match.lastindex or 1) > 1
        }


def parse(source: str, is_html: bool) -> Element:
    root = Element("", (0, 0))
    path, open_names = [root], Counter[str]()

    def close(at: int) -> Element:
        element = path.pop()
        element.end = at
        open_names[element.name] -= 1
        return element

    for span, match in _scan(source, is_html):
        name = match and match["name"]
        name = name.lower() if name and is_html else name
        if not match or match["cdata"] is not None:
            path[-1].children.append(Text(match.span("cdata"), is_cdata=True) if match else Text(span))
        elif name and match["slash"] and open_names[name]:
            while path[-1].name != name:
                close(span[0])
            close(span[1]).closing = span
        elif name and not match["slash"]:
            while is_html and path[-1].name in _ENDS_OPEN.get(name, ()):
                close(span[0])
            path[-1].children.append(element := Element(name, span, end=span[1]))
            if not match[0].endswith("/>") and not (is_html and name in _VOID):
                path.append(element)
                open_names[name] += 1
            if len(path) > MAX_DEPTH:
                raise TooLargeError(f"Elements may be nested {MAX_DEPTH} deep. Check for tags that are never closed.")
        else:
            path[-1].children.append(Element("", span, end=span[1]))
    while path:
        close(len(source))
    return root


def _scan(source: str, is_html: bool) -> Iterator[tuple[Span, re.Match[str] | None]]:
    """Markup and text in turn. A tag that never ends is text."""
    done = 0
    while (match := _MARKUP.search(source, done)) and (match["shut"] or not match["name"]):
        if match.start() > done:
            yield (done, match.start()), None
        yield match.span(), match
        done = match.end()
        if is_html and not match["slash"] and (closer := _RAW_TEXT.get((match["name"] or "").lower())):
            start, done = done, closer.search(source, done).start()  # type: ignore[union-attr]
            yield (start, done), None
    if done < len(source):
        yield (done, len(source)), None
