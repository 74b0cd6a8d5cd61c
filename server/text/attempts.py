"""Translates one sentence: tries, checks, and tries again in another way until nothing is lost."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dragoman.server.text import capitals, checks, sentences
from dragoman.server.text.alignment import Attention, link_words
from dragoman.server.text.checks import Fault, weigh
from dragoman.server.text.drafts import Draft, Model, is_unrelated
from dragoman.server.text.glossary import Glossary
from dragoman.server.text.letters import restore_letters
from dragoman.server.text.rendition import Cost, Link, Rendition, chain, nth, stitch
from dragoman.server.text.rewrite import Edit, Rewrite, overlap
from dragoman.server.text.spacing import find_odd_spacing, restore_spacing
from dragoman.server.text.spans import Protected, combine, find_patterns, find_unreadable, has_words
from dragoman.server.text.standins import Mask, Unmasked
from dragoman.tokenizer import Span

MAX_ATTEMPTS = 4
MAX_SPANS = 12
"""A model mixes up more stand-ins than this."""
MIN_WORDS_TO_HALVE = 8
_MENDED_BY_HALVING = {
    Fault.SPAN_LOST,
    Fault.EMPTY,
    Fault.UNRELATED,
    Fault.CUT_OFF,
    Fault.LOOP,
    Fault.TOO_SHORT,
    Fault.NUMBER_CHANGED,
    Fault.UNTRANSLATED,
}


async def translate_sentence(
    text: str, spans: Sequence[Protected], models: Sequence[Model], glossary: Glossary | None, aligned: bool
) -> list[Rendition]:
    """The best translation and any alternatives, by one model or by two through a third language."""
    if glossary:
        terms = glossary.find(text, spans)
        spans = combine([*spans, *terms], text) if terms else spans
    if len(models) == 1:
        return await _translate(text, spans, models[0], aligned)

    # Terms cross the third language as stand-ins: its words for them are not known.
    hidden = [span._replace(readable="") if span.is_term else span for span in spans]
    first = (await _translate(text, hidden, models[0], aligned))[0]
    carried = [
        Protected(*copy.target, first.text[slice(*copy.target)], is_number=held[0].is_number)
        for copy in first.copies
        if (held := sentences.spans_within(spans, copy.source))
    ]
    onward = combine([*carried, *find_patterns(first.text)], first.text)
    return [chain(first, second) for second in await _translate(first.text, onward, models[1], aligned)]


async def _translate(text: str, spans: Sequence[Protected], model: Model, aligned: bool) -> list[Rendition]:
    """Takes away what no model reads well (unknown letters, capitals, odd spaces), and puts it back afterwards."""
    encoder = model.tokenizer.source
    spans = combine([*spans, *find_unreadable(text, encoder.keeps)], text)
    shouting, odd = capitals.find_shouting(text, spans, encoder), find_odd_spacing(text, spans)
    is_order = capitals.reads_as_order(text, spans, model.tokenizer)
    if not (shouting or odd or is_order):
        return await _Sentence(text, spans, model, aligned).translate()

    plain = Rewrite(capitals.calm(text[0].upper() + text[1:] if is_order else text, shouting), odd)
    moved = [span._replace(start=start, end=end) for span in spans for start, end in [plain.forward(span[:2])]]
    needs_links = aligned or shouting not in ([], [(0, len(text))])
    renditions = []
    for found in await _Sentence(plain.text, moved, model, needs_links).translate():
        copies, links = (
            [link._replace(source=plain.backward(link.source)) for link in group]
            for group in (found.copies, found.links)
        )
        rendition = replace(found, copies=copies, links=links)
        if found.text == _unchanged(plain.text, moved, found.cost).text:
            rendition = _unchanged(text, spans, found.cost, found.faults)
        else:
            rendition = capitals.start_small(rendition) if is_order else rendition
            rendition = restore_spacing(capitals.shout(rendition, text, shouting, spans), text, odd)
        renditions.append(rendition)
    return renditions


def _unchanged(text: str, spans: Sequence[Protected], cost: Cost, faults: frozenset[Fault] = frozenset()) -> Rendition:
    """The text itself, but for its glossary terms."""
    rewrite = Rewrite(text, [Edit(span.start, span.end, span.text) for span in spans])
    copies = [Link(span[:2], place) for span, place in zip(spans, rewrite.places, strict=True)]
    words = [Link(word.span(), rewrite.forward(word.span())) for word in sentences.WORD.finditer(text)]
    return Rendition(rewrite.text, cost, faults, copies, words)


class _Attempt(NamedTuple):
    mask: Mask
    draft: Draft
    lettered: Rewrite
    unmasked: Unmasked
    faults: frozenset[Fault]

    @property
    def text(self) -> str:
        return self.unmasked.rewrite.text


class _Part(NamedTuple):
    span: Span
    options: list[Rendition]


@dataclass
class _Sentence:
    text: str
    spans: Sequence[Protected]
    model: Model
    aligned: bool
    tends_to_copy: bool = False
    """Then a near copy is a fault too, or a retry would win by spoiling one word."""

    async def translate(self) -> list[Rendition]:
        if not has_words(self.text, self.spans):
            return [_unchanged(self.text, self.spans, Cost())]
        if len(self.spans) > MAX_SPANS or not self.model.fits(self._mask(Counter()).rewrite.text):
            gap = self._gap()
            return await (self._in_halves(gap) if gap else self._around_spans())

        attempts = await self._whole()
        faults = attempts[0].faults
        if (remedied := await self._remedy(faults)) and weigh(remedied[0].faults) < weigh(faults):
            return remedied
        if Fault.SPAN_LOST in faults:
            return await self._around_spans()
        if Fault.EMPTY in faults:
            return [_unchanged(self.text, self.spans, attempts[0].draft.cost, faults)]
        sound = {attempt.text: attempt for attempt in reversed(attempts) if attempt.faults <= faults}
        chosen = [attempt for attempt in attempts if sound.get(attempt.text) is attempt]
        return [await self._finish(attempt) for attempt in chosen[: 1 + self.model.alternatives]]

    async def _remedy(self, faults: frozenset[Fault]) -> list[Rendition]:
        """The sentence put to the model in another way, if there is one that suits these faults."""
        if self._needs_lead(faults):  # Having copied the lead, it may go on copying.
            return await replace(self, model=self.model.with_lead(), tends_to_copy=True).translate()
        gap = None
        if Fault.LABEL_LOST in faults or (Fault.UNTRANSLATED in faults and self.text.count(":") == 1):
            gap = self._colon()
        if not gap and faults & _MENDED_BY_HALVING and len(sentences.WORD.findall(self.text)) >= MIN_WORDS_TO_HALVE:
            gap = self._gap()
        if not gap:
            return []
        is_unlikely = Fault.UNTRANSLATED in faults  # It is usually in a language that the model does not read.
        return await self._in_halves(gap, to_beat=faults if is_unlikely else frozenset())

    async def _whole(self) -> list[_Attempt]:
        """The hypotheses of the best attempt, soundest first. Each retry changes the stand-ins that failed."""
        failures, best = Counter[Protected](), list[_Attempt]()
        for number in range(MAX_ATTEMPTS):
            mask, attempts = self._mask(failures), []
            for draft in await self.model.translate(mask.rewrite.text, retries=number):
                attempts.append(await self._check(mask, draft))
                if not number and self._needs_lead(attempts[0].faults):  # A wider search finds only other inventions.
                    return attempts
                if not attempts[-1].faults and not self.model.alternatives:
                    return attempts[-1:]
            attempts.sort(key=lambda attempt: weigh(attempt.faults))
            if not best or weigh(attempts[0].faults) < weigh(best[0].faults):
                best = attempts
            failed = attempts[0].unmasked.lost + attempts[0].unmasked.glued
            failures.update(failed)
            if not best[0].faults or (number and not failed and not self._protect_numbers(attempts[0])):
                break
        return best

    def _needs_lead(self, faults: frozenset[Fault]) -> bool:
        return Fault.UNRELATED in faults and not self.model.is_led

    def _mask(self, failures: Counter[Protected]) -> Mask:
        return Mask(self.text, self.spans, failures, self.model.tokenizer.copies)

    async def _check(self, mask: Mask, draft: Draft) -> _Attempt:
        model, shown = self.model, mask.rewrite.text
        letters = await restore_letters(shown, draft.text, model.tokenizer.target, model.target_language, model.judge)
        lettered = Rewrite(draft.text, letters)
        unmasked = mask.remove(lettered.text)
        found = {
            Fault.SPAN_LOST: unmasked.lost,
            Fault.GLUED: unmasked.glued,
            Fault.CUT_OFF: not draft.complete,
            Fault.UNRELATED: await is_unrelated(draft, model),
            Fault.UNTRANSLATED: self.tends_to_copy and checks.is_mostly_copied(shown, lettered.text),
            Fault.UNKNOWN_CHARACTER: not all(letter.text for letter in letters),
        }
        faults = checks.find_faults(shown, lettered.text) | {fault for fault in found if found[fault]}
        self.tends_to_copy |= Fault.UNTRANSLATED in faults
        return _Attempt(mask, draft, lettered, unmasked, frozenset(faults))

    def _protect_numbers(self, attempt: _Attempt) -> bool:
        """Treats the numbers that a wide search could not carry as spans. Returns whether there were any."""
        if self.text.count(" ") > 2 * MIN_WORDS_TO_HALVE:  # In a long sentence the fault is seldom the number's own.
            return False
        rewrite = attempt.mask.rewrite
        places = map(rewrite.backward, checks.changed_numbers(rewrite.text, attempt.lettered.text))
        free = [place for place in places if not any(overlap(place, span[:2]) for span in self.spans)]
        numbers = [Protected(*place, self.text[slice(*place)], is_number=True) for place in free]
        self.spans = combine([*self.spans, *numbers], self.text)
        return bool(numbers)

    async def _finish(self, attempt: _Attempt) -> Rendition:
        mask, draft, lettered, (unmasked, copies, _, _), faults = attempt
        links = []
        if self.aligned:
            weights, read, written = await self.model.attend(mask.rewrite.text, draft)
            read = [mask.rewrite.backward(token) for token in read]
            written = [unmasked.forward(lettered.forward(token)) for token in written]
            links = link_words(Attention(weights, read, written), self.text, unmasked.text, copies)
        return Rendition(unmasked.text, draft.cost, faults, copies, links)

    def _gap(self) -> Span | None:
        return sentences.best_gap(self.text, (0, len(self.text)), self.spans)

    def _colon(self) -> Span | None:
        """The gap after a label."""
        label, _, rest = self.text.partition(":")
        gap = len(label), len(self.text) - len(rest.lstrip())
        is_free = not any(overlap(span[:2], gap) for span in self.spans)
        return gap if label and rest[:1].isspace() and is_free else None

    async def _in_halves(self, gap: Span, to_beat: frozenset[Fault] = frozenset()) -> list[Rendition]:
        """With faults `to_beat`, the halves go in turn, and it gives up if the first is no better."""
        first, second = (0, gap[0]), (gap[1], len(self.text))
        if not to_beat:
            return await self._in_pieces([first, second])
        part = await self._piece(first)
        is_better = weigh(part.options[0].faults) < weigh(to_beat)
        return self._join([part, await self._piece(second)]) if is_better else []

    async def _around_spans(self) -> list[Rendition]:
        """The last resort, which cannot lose a span since the model sees none."""
        cuts = sorted({0, len(self.text), *(at for span in self.spans for at in span[:2])})
        pieces = list(zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        if len(pieces) == 1:
            return [_unchanged(self.text, self.spans, Cost(), frozenset({Fault.UNTRANSLATED}))]
        self.spans = [span._replace(is_optional=False) for span in self.spans]
        return [replace(found, faults=found.faults | {Fault.FRAGMENTED}) for found in await self._in_pieces(pieces)]

    async def _in_pieces(self, pieces: Sequence[Span]) -> list[Rendition]:
        return self._join(await asyncio.gather(*map(self._piece, pieces)))

    async def _piece(self, rough: Span) -> _Part:
        span = sentences.strip(self.text, rough, self.spans)
        text = self.text[slice(*span)]
        found = await replace(self, text=text, spans=sentences.spans_within(self.spans, span)).translate()
        return _Part(span, [_without_added_stop(option, text) for option in found])

    def _join(self, parts: Sequence[_Part]) -> list[Rendition]:
        ranks = range(max(len(options) for _, options in parts))
        return [stitch(self.text, [(piece, nth(options, rank)) for piece, options in parts]) for rank in ranks]


def _without_added_stop(rendition: Rendition, piece: str) -> Rendition:
    """A model takes any piece for a whole sentence."""
    end = len(rendition.text)
    is_added = (
        rendition.text.endswith(".") and piece[-1:].isalnum() and all(c.target[1] < end for c in rendition.copies)
    )
    return rendition.edited([Edit(end - 1, end, "")]) if is_added else rendition
