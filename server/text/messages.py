"""ICU messages, such as `{n, plural, one {# file} other {# files}}`: each branch is a passage of its own."""

import re
from collections.abc import Iterator

from dragoman.errors import TooLargeError
from dragoman.server.text.passage import Passage
from dragoman.server.text.spans import COUNT, OBJECT
from dragoman.tokenizer import Span

MAX_DEPTH = 20
_HEAD = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(plural|selectordinal|select)\s*+,")
_BRACE = re.compile(r"[{}]")


def lift_branches(passage: Passage, is_plural: bool = False, depth: int = 0) -> Iterator[Passage]:
    """The passage with each message as one object, and then the messages' branches."""
    if not is_plural and not _HEAD.search(passage.text):
        yield passage
        return
    if depth > MAX_DEPTH:
        raise TooLargeError(f"Plural and select messages may be nested {MAX_DEPTH} deep.")
    text, closers = passage.text, _match_braces(passage.text)
    objects: list[tuple[Span, str]] = []
    done = 0
    for mark in re.finditer(r"[{#]" if is_plural else r"\{", text):
        start = mark.start()
        if start < done:
            continue
        if mark[0] == "#":
            objects.append(((start, start + 1), COUNT))
        elif start in closers and (head := _HEAD.match(text, start)):
            done, at = closers[start] + 1, head.end()
            objects.append(((start, done), OBJECT))
            while (at := text.find("{", at, done)) >= 0:
                if closers[at] > at + 1:
                    yield from lift_branches(
                        passage.cut(at + 1, closers[at]), is_plural or head[1] != "select", depth + 1
                    )
                at = closers[at]
    yield passage.collapsed(objects)


def _match_braces(text: str) -> dict[int, int]:
    closers, unclosed = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            unclosed.append(brace.start())
        elif unclosed:
            closers[unclosed.pop()] = brace.start()
    return closers
