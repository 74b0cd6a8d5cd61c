"""An item of a request: the sentences to translate, and their places in all that is only copied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dragoman.server.text import sentences
from dragoman.server.text.markup import Reader, TagRules
from dragoman.server.text.messages import lift_branches
from dragoman.server.text.passage import Passage
from dragoman.server.text.rewrite import Edit
from dragoman.server.text.spans import Protected

Format = Literal["text", "html", "xml", "raw"]


class Sentence(NamedTuple):
    passage: Passage
    spans: Sequence[Protected]


@dataclass(frozen=True)
class Document:
    source: str
    sentences: Sequence[Sentence]
    """By their starts. One may lie inside another: an attribute in its tag, or a branch of a message."""
    edits: Sequence[Edit] = ()
    """Changes to the markup."""

    @classmethod
    def read(
        cls, source: str, format_: Format, languages: tuple[str, str], rules: TagRules, splits: bool = True
    ) -> "Document":
        if format_ == "raw":
            return cls(source, [Sentence(Passage.plain(source), ())] if source else [])
        passages, edits = [Passage.plain(source)], list[Edit]()
        if format_ != "text":
            reader = Reader(source, format_ == "html", rules)
            passages, edits = reader.passages(), sorted(reader.page_edits(languages[1]))
        found = [
            Sentence(branch.cut(*place), spans)
            for passage in passages
            for branch in lift_branches(passage)
            for place, spans in sentences.split(branch.text, languages[0].partition("-")[0] if splits else None)
        ]
        return cls(source, sorted(found, key=lambda sentence: sentence.passage.extent[0]), edits)

    def instalments(self) -> Iterator[tuple[int, int]]:
        """For streaming: once this many sentences are done, the source can be written up to this offset."""
        reach = 0
        for count, sentence in enumerate(self.sentences):
            start, end = sentence.passage.extent
            if count and start >= reach:
                yield count, reach
            reach = max(reach, end)
        yield len(self.sentences), len(self.source)


def readable_text(source: str, format_: Format, rules: TagRules) -> str:
    """The words without markup, to tell their language by."""
    if format_ in ("text", "raw"):
        return source
    return "\n".join(passage.text for passage in Reader(source, format_ == "html", rules).passages())
