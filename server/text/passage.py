"""Running text as a reader sees it, tied character by character to the document that it came from."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dragoman.tokenizer import Span


@dataclass(eq=False)
class Tag:
    """Inline markup, which takes no room in the text."""

    position: int
    """In the document's first cut of the passage; `Passage.origin` converts."""
    source: Span
    partner: "Tag | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class Passage:
    text: str
    starts: Sequence[int]
    ends: Sequence[int]
    """Of each character in the document. An entity, a run of spaces or a code element is one character here."""
    tags: Sequence[Tag] = ()
    escapes: Mapping[str, str] = field(default_factory=dict)
    """How the document writes characters that would otherwise be markup."""
    origin: int = 0

    @classmethod
    def plain(cls, text: str) -> "Passage":
        return cls(text, range(len(text)), range(1, len(text) + 1))

    @property
    def extent(self) -> Span:
        """Its place in the document."""
        if not self.tags:
            return self.starts[0], self.ends[-1]
        return min(self.starts[0], self.tags[0].source[0]), max(self.ends[-1], self.tags[-1].source[1])

    def locate(self, span: Span) -> Span:
        return self.starts[span[0]], self.ends[span[1] - 1]

    def position(self, tag: Tag) -> int:
        return tag.position - self.origin

    def cut(self, start: int, end: int) -> "Passage":
        """A tag at either end comes along only if its partner is inside, for only then may it have to move."""
        tags = self.tags
        if tags:
            low, first = (find(tags, start, key=self.position) for find in (bisect_left, bisect_right))
            last, high = (find(tags, end, key=self.position) for find in (bisect_left, bisect_right))
            partners = {tag.partner for tag in tags[first:last]}
            first = next((index for index in range(low, first) if tags[index] in partners), first)
            last = next((index + 1 for index in reversed(range(last, high)) if tags[index] in partners), last)
            tags = tags[first:last]
        text, starts, ends = self.text[start:end], self.starts[start:end], self.ends[start:end]
        return Passage(text, starts, ends, tags, self.escapes, self.origin + start)

    def collapsed(self, spans: Sequence[tuple[Span, str]]) -> "Passage":
        """With each of these spans, and the tags inside it, as one character."""
        text, starts, ends, tags = [], list[int](), list[int](), dict[Tag, Tag]()
        done = 0
        for (start, end), character in [*spans, ((len(self.text),) * 2, "")]:
            first = bisect_left(self.tags, done, key=self.position)
            for tag in self.tags[first : bisect_right(self.tags, start, key=self.position)]:
                tags[tag] = Tag(self.position(tag) - done + len(starts), tag.source)
            text += [self.text[done:start], character]
            starts += self.starts[done : start + 1]
            ends += [*self.ends[done:start], *(self.ends[end - 1 : end] if character else ())]
            done = end
        for old, new in tags.items():
            new.partner = tags.get(old.partner) if old.partner else None
        return replace(self, text="".join(text), starts=starts, ends=ends, tags=list(tags.values()), origin=0)
