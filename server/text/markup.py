"""Finds the passages of an HTML or XML document: its blocks of running text, and the attributes that people read."""

import html
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dragoman import languages
from dragoman.server.text import tree
from dragoman.server.text.passage import Passage, Tag
from dragoman.server.text.rewrite import Edit
from dragoman.server.text.spans import OBJECT
from dragoman.server.text.tree import Element, Text
from dragoman.tokenizer import Span


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


@dataclass(frozen=True)
class TagRules:
    """An element that no rule names is inline if it stands among words, and otherwise a block."""

    ignored: frozenset[str] = frozenset()
    blocks: frozenset[str] = frozenset()
    inline: frozenset[str] = frozenset()

    def __or__(self, other: "TagRules") -> "TagRules":
        blocks, inline = (self.blocks - other.inline) | other.blocks, (self.inline - other.blocks) | other.inline
        return TagRules(self.ignored | other.ignored, blocks, inline)


_IGNORED = _names("script style code pre")
HTML = TagRules(
    ignored=_IGNORED | _names("kbd samp var tt textarea math"),
    blocks=_names(
        "address article aside blockquote body br button caption dd details dialog div dl dt fieldset figcaption figure"
        " footer form h1 h2 h3 h4 h5 h6 head header hr html legend li main nav ol optgroup option p pre rt section"
        " select summary table tbody td tfoot th thead title tr ul"
    ),
    inline=_names("abbr b big code del em font i ins kbd mark s small strong sub sup u wbr"),
)
XML = TagRules(ignored=_IGNORED | _names("ph bpt ept"), blocks=_names("br p li"), inline=_names("g x bx ex ph pc mrk"))
_READ_ATTRIBUTES = _names("alt title placeholder label aria-label aria-description aria-placeholder")
_READ_META = _names("description og:title og:description twitter:title twitter:description")
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_ATTRIBUTE_ESCAPES = {
    '"': _ESCAPES | {'"': "&quot;"},
    "'": _ESCAPES | {"'": "&#39;"},
    "": _ESCAPES | {character: f"&#{ord(character)};" for character in " \"'=`"},
}
_SPECIAL = re.compile(
    r"[ \t\r\n\f]{2,}|[\t\r\n\f]|&(?:#\d{1,8}|#[xX][\da-fA-F]{1,8}|[\w.-]{1,40});|&[a-zA-Z]{2,6}(?!\w)"
)
_XML_ENTITIES = re.compile(r"&(?:#\w+|lt|gt|amp|quot|apos);")


class Reader:
    def __init__(self, source: str, is_html: bool, rules: TagRules) -> None:
        self._source, self._is_html, self._rules = source, is_html, (HTML if is_html else XML) | rules
        self._root = tree.parse(source, is_html)
        self._passages: list[Passage] = []
        self._block = _Builder(source, is_html, _ESCAPES)

    def passages(self) -> list[Passage]:
        self._read_children(self._root, is_inline=False, is_read=True)
        self._end_block()
        return self._passages

    def page_edits(self, language: str) -> Iterator[Edit]:
        """A whole page must say what language it is in, and which way that runs."""
        for page in self._root.children if self._is_html else ():
            if isinstance(page, Element) and page.name == "html":
                attributes, is_right_to_left = page.attributes(self._source), languages.is_right_to_left(language)
                wanted = {"lang": language, "xml:lang": language, "dir": "rtl" if is_right_to_left else "ltr"}
                at = page.opening[0] + len("<html")
                missing = [name for name in ("lang", "dir") if name not in attributes]
                yield Edit(at, at, "".join(f' {name}="{wanted[name]}"' for name in missing))
                yield from (Edit(*attributes[name].value, wanted[name]) for name in attributes if name in wanted)
                return

    def _read_children(self, parent: Element, is_inline: bool, is_read: bool) -> None:
        own = "".join(self._source[slice(*child.span)] for child in parent.children if isinstance(child, Text))
        has_words, is_one_line = bool(own.strip()), bool(own) and "\n" not in own
        for child in parent.children:
            if isinstance(child, Element):
                is_phrase = child.name in self._rules.inline or (is_one_line and child.name == "span")
                among_words = is_inline or has_words or is_phrase or not child.name
                self._read_element(child, among_words and child.name not in self._rules.blocks, is_read)
            elif is_read and child.is_cdata and self._is_html:
                self._end_block()  # Browsers take it for a comment.
            elif is_read and child.is_cdata:
                self._end_block()
                self._passages.append(_Builder(self._source, False, {"]]>": "]]]]><![CDATA[>"}).add_literal(child.span))
            elif is_read:
                self._block.add_text(child.span)

    def _read_element(self, element: Element, is_inline: bool, parent_is_read: bool) -> None:
        attributes = element.attributes(self._source)
        values = {name: self._source[slice(*attribute.value)].lower() for name, attribute in attributes.items()}
        asked = "no" if "notranslate" in values.get("class", "").split() else values.get("translate")
        is_read = element.name not in self._rules.ignored and (asked == "yes" or (parent_is_read and asked != "no"))
        if self._is_html and (is_read or (parent_is_read and asked != "no" and element.name == "textarea")):
            for name in _read_attributes(element.name, values):
                builder = _Builder(self._source, True, _ATTRIBUTE_ESCAPES[attributes[name].quote])
                self._passages.append(builder.add_text(attributes[name].value).passage())

        whole = (element.opening[0], element.end)
        if is_inline and parent_is_read and (not is_read or not element.children):
            is_unseen = element.name in ("", "wbr", "script", "style", "bx", "ex", "bpt", "ept")
            self._add_object(whole, is_unseen, has_content=bool(element.children))
            outer, self._block = self._block, _Builder(self._source, self._is_html, _ESCAPES)
            self._read_children(element, is_inline=False, is_read=False)  # A part of it may ask to be translated.
            self._block = outer
        elif is_inline and parent_is_read:
            opening = self._block.add_tag(element.opening)
            self._read_children(element, is_inline, is_read)
            if element.closing:
                closing = self._block.add_tag(element.closing)
                opening.partner, closing.partner = closing, opening
        else:
            self._end_block()
            self._read_children(element, is_inline, is_read)
            self._end_block()

    def _add_object(self, span: Span, is_unseen: bool, has_content: bool) -> None:
        """What stands apart like a word is read as one. Between two words it is a break; elsewhere it is a mere tag."""
        before, after = self._block.last_character, self._source[span[1] : span[1] + 1]
        is_word = not before.isalnum() and before not in tuple(".,;!?)") and not after.isalnum()
        if not is_unseen and (has_content or is_word):
            self._block.add_character(OBJECT, span)
        elif not is_unseen and before.strip() and after.isalnum():
            self._end_block()
        else:
            self._block.add_tag(span)

    def _end_block(self) -> None:
        if self._block.starts or self._block.tags:
            self._passages.append(self._block.passage())
            self._block = _Builder(self._source, self._is_html, _ESCAPES)


def _read_attributes(element: str, values: Mapping[str, str]) -> Iterator[str]:
    yield from _READ_ATTRIBUTES.intersection(values)
    if element == "input" and values.get("type") in ("button", "reset", "submit") and "value" in values:
        yield "value"
    if element == "meta" and values.get("name", values.get("property")) in _READ_META and "content" in values:
        yield "content"


class _Builder:
    def __init__(self, source: str, is_html: bool, escapes: Mapping[str, str]) -> None:
        self._source, self._is_html, self._escapes = source, is_html, escapes
        self._parts: list[str] = []
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.tags: list[Tag] = []

    @property
    def last_character(self) -> str:
        return self._parts[-1][-1] if self._parts else ""

    def add_text(self, span: Span) -> "_Builder":
        done, end = span
        for match in _SPECIAL.finditer(self._source, done, end):
            self._copy(done, match.start())
            done, meaning = match.end(), self._meaning(match[0])
            if meaning == match[0] and not meaning.endswith(";"):
                self._copy(*match.span())
            else:
                self.add_character(meaning if len(meaning) == 1 else OBJECT, match.span())
        self._copy(done, end)
        return self

    def add_literal(self, span: Span) -> Passage:
        self._copy(*span)
        return self.passage()

    def add_character(self, character: str, span: Span) -> None:
        self._parts.append(character)
        self.starts.append(span[0])
        self.ends.append(span[1])

    def add_tag(self, span: Span) -> Tag:
        self.tags.append(Tag(len(self.starts), span))
        return self.tags[-1]

    def passage(self) -> Passage:
        return Passage("".join(self._parts), self.starts, self.ends, self.tags, self._escapes)

    def _meaning(self, special: str) -> str:
        if not special.startswith("&"):
            return " "
        return html.unescape(special) if self._is_html or _XML_ENTITIES.fullmatch(special) else special

    def _copy(self, start: int, end: int) -> None:
        if start < end:
            self._parts.append(self._source[start:end])
            self.starts += range(start, end)
            self.ends += range(start + 1, end + 1)
