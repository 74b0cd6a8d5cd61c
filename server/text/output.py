"""Writes a document out again with its sentences translated."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dragoman.server.text.checks import WIDE
from dragoman.server.text.document import Document
from dragoman.server.text.passage import Passage
from dragoman.server.text.rendition import Link, Rendition
from dragoman.server.text.rewrite import Edit, Rewrite
from dragoman.server.text.tags import place_tags
from dragoman.tokenizer import Span


class Written(NamedTuple):
    text: str
    links: Sequence[Link] = ()
    """From the document to this text."""


class Writer:
    def __init__(self, document: Document, renditions: Sequence[Rendition]) -> None:
        """`renditions` needs to reach only as far as what is written, and may grow."""
        self._document, self._renditions = document, renditions
        self._extents = [sentence.passage.extent for sentence in document.sentences]

    def write(self, span: Span, first: int = 0) -> Written:
        """A stretch of the source, with the sentences in it (from the `first` on) translated."""
        (start, end), extents, source = span, self._extents, self._document.source
        parts = [(edit[:2], Written(edit.text)) for edit in self._document.edits if start <= edit.start < end]
        index = bisect_left(extents, (start,), first)
        while index < len(extents) and extents[index][0] < end:
            parts.append((extents[index], self._write_sentence(index)))
            index = bisect_left(extents, (extents[index][1],), index + 1)
        if len(parts) == 1 and parts[0][0] == span:
            return parts[0][1]
        parts.sort(key=lambda part: part[0])
        return _splice(source[start:end], [((a - start, b - start), part) for (a, b), part in parts])[0]

    def _write_sentence(self, index: int) -> Written:
        sentence, rendition = self._document.sentences[index].passage, self._renditions[index]
        text, (start, end) = rendition.text, sentence.extent
        if text == sentence.text and not rendition.links:
            return self.write((start, end), index + 1)
        if text == sentence.text:
            written = self.write((start, end), index + 1)
            if written.text == self._document.source[start:end]:
                places = (
                    (sentence.locate(a), sentence.locate(b), weight) for a, b, weight in rendition.links if b[0] < b[1]
                )
                return Written(written.text, [Link(*place).moved(0, -start) for place in places])

        if not (sentence.tags or sentence.escapes or rendition.copies or rendition.links):
            return Written(text + " " * self._runs_on(sentence, text))  # The usual case, and far quicker.
        tags = place_tags(sentence, rendition)
        parts = [((at, at), self.write(tag.source, index + 1)) for at, tag in tags]
        parts += [(target, self.write(source, index + 1)) for source, target in _copies(sentence, rendition, tags)]
        if sentence.escapes:
            copied = {at for (first, last), _ in parts for at in range(first, last)}
            special = re.finditer("|".join(map(re.escape, sentence.escapes)), text)
            parts += [(m.span(), Written(sentence.escapes[m[0]])) for m in special if m.start() not in copied]
        if self._runs_on(sentence, text):
            parts.append(((len(text), len(text)), Written(" ")))
        written, rewrite = _splice(text, sorted(parts, key=lambda part: part[0]))
        links = [
            Link(sentence.locate(source), rewrite.forward(target), weight)
            for source, target, weight in rendition.links
            if source[0] < source[1] and target[0] < target[1]
        ]
        return Written(written.text, [*links, *written.links])

    def _runs_on(self, sentence: Passage, translation: str) -> bool:
        """Chinese and Japanese put no space after a sentence, and most other languages need one."""
        following = self._document.source[sentence.extent[1] : sentence.extent[1] + 1]
        return following.isalnum() and bool(WIDE.match(sentence.text[-1])) and not WIDE.match(translation[-1:])


def _copies(sentence: Passage, rendition: Rendition, tags: Sequence[tuple[int, object]]) -> Iterator[tuple[Span, Span]]:
    """What to take from the source and not from the translation, in pieces that no tag falls inside on either side."""
    cuts_in_source, cuts_in_target = {sentence.position(tag) for tag in sentence.tags}, {at for at, _ in tags}
    for (start, end), target, _ in rendition.copies:
        if sentence.text[start:end] != rendition.text[slice(*target)]:
            continue  # A glossary term.
        distance, cuts = target[0] - start, {start, end}
        if sentence.escapes:
            cuts.update(at for at in range(start, end) if at in cuts_in_source or at + distance in cuts_in_target)
            # A bare `<` or `&` is escaped, since its new neighbours could make markup of it.
            bare = [
                at
                for at in range(start, end)
                if sentence.text[at] in "<&" and sentence.ends[at] - sentence.starts[at] == 1
            ]
            cuts.update(bare, (at + 1 for at in bare))
        for first, last in pairwise(sorted(cuts)):
            if not sentence.escapes or first not in bare:
                yield sentence.locate((first, last)), (first + distance, last + distance)


def _splice(text: str, parts: Sequence[tuple[Span, Written]]) -> tuple[Written, Rewrite]:
    rewrite = Rewrite(text, [Edit(*span, part.text) for span, part in parts])
    links = [link.moved(0, at) for (_, part), (at, _) in zip(parts, rewrite.places, strict=True) for link in part.links]
    return Written(rewrite.text, links), rewrite
