"""ICU messages, such as `{n, plural, one {# file} other {# files}}`: each branch is a passage of its own."""

import re
from collections.abc import Iterator

from dragoman.errors import TooLargeError
from dragoman.server.text.passage import Passage
from dragoman.server.text.spans import COUNT, OBJECT, ONE
from dragoman.tokenizer import Span

MAX_DEPTH = 20
_HEAD = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(plural|selectordinal|select)\s*+,")
_BRACE = re.compile(r"[{}]")


def lift_branches(passage: Passage, count: str = "", depth: int = 0) -> Iterator[Passage]:
    """The passage with each message as one object, and then the messages' branches. `#` becomes `count`."""
    if not count and not _HEAD.search(passage.text):
        yield passage
        return
    if depth > MAX_DEPTH:
        raise TooLargeError(f"Plural and select messages may be nested {MAX_DEPTH} deep.")
    text, closers = passage.text, _match_braces(passage.text)
    objects: list[tuple[Span, str]] = []
    done = 0
    for mark in re.finditer(r"[{#]" if count else r"\{", text):
        start = mark.start()
        if start < done:
            continue
        if mark[0] == "#":
            objects.append(((start, start + 1), count))
        elif start in closers and (head := _HEAD.match(text, start)):
            done, at = closers[start] + 1, head.end()
            objects.append(((start, done), OBJECT))
            while (opening := text.find("{", at, done)) >= 0:
                is_singular = text[at:opening].rstrip().endswith(("one", "=1"))
                inner, at = count if head[1] == "select" else ONE if is_singular else COUNT, closers[opening]
                if at > opening + 1:
                    yield from lift_branches(passage.cut(opening + 1, at), inner, depth + 1)
    yield passage.collapsed(objects)


def _match_braces(text: str) -> dict[int, int]:
    closers, unclosed = {}, []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            unclosed.append(brace.start())
        elif unclosed:
            closers[unclosed.pop()] = brace.start()
    return closers
