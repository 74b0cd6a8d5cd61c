"""Unusual spaces and invisible marks inside a sentence, which no tokenizer keeps."""

import re
from collections.abc import Sequence

from dragoman.server.text.rendition import Link, Rendition
from dragoman.server.text.rewrite import Edit, overlap
from dragoman.server.text.spans import INVISIBLE, Protected

_ODD = re.compile(rf"(?! [^{INVISIBLE}])[{INVISIBLE}]+")


def find_odd_spacing(text: str, spans: Sequence[Protected]) -> list[Edit]:
    """Edits that make it plain."""
    if text.isprintable() and "  " not in text:
        return []
    odd = (match for match in _ODD.finditer(text) if not any(overlap(match.span(), span[:2]) for span in spans))
    return [Edit(*match.span(), " " if any(map(str.isspace, match[0])) else "") for match in odd]


def restore_spacing(rendition: Rendition, text: str, odd: Sequence[Edit]) -> Rendition:
    """Each goes between two words of the translation: by the same neighbours if there are any, else as far along."""
    output = rendition.text
    spaces = [match.start() for match in re.finditer(" ", output)]
    free = {at for at in spaces if not any(overlap((at, at + 1), copy.target) for copy in rendition.copies)}
    edits = []
    for start, end, plain in odd:
        before, after = text[:start].rpartition(" ")[2], text[end:].partition(" ")[0]
        ranks = {
            at: (
                -output.endswith(before, 0, at) - output.startswith(after, at + 1),
                abs(at / len(output) - start / len(text)),
            )
            for at in free
        }
        at = min(ranks, key=ranks.__getitem__, default=len(output))
        edits.append((Edit(at, at + (bool(plain) and at in free), text[start:end]), (start, end)))
        free.discard(at)
    edits.sort()
    edited = rendition.edited([edit for edit, _ in edits])
    growth, copies = 0, list(edited.copies)
    for (start, end, written), source in edits:  # As copies, markup keeps their spelling: `&nbsp;`.
        copies.append(Link(source, (start + growth, start + growth + len(written))))
        growth += len(written) - (end - start)
    return Rendition(
        edited.text, edited.cost, edited.faults, sorted(copies, key=lambda copy: copy.target), edited.links
    )
