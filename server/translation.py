"""One translation request, from its items to its results."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from dragoman.errors import InvalidInputError, map_items
from dragoman.server.channel import Channel, SentenceModel
from dragoman.server.concurrency import for_each, in_background
from dragoman.server.routing import PIVOT, Leg, Route, Routing
from dragoman.server.schemas import Piece, Summary, TranslateRequest, Translation, Usage, WordLink
from dragoman.server.text.alignment import strongest
from dragoman.server.text.attempts import translate_sentence
from dragoman.server.text.document import Document, readable_text
from dragoman.server.text.glossary import Glossary
from dragoman.server.text.markup import TagRules
from dragoman.server.text.output import Writer, Written
from dragoman.server.text.raw import translate_raw
from dragoman.server.text.rendition import Cost, Link, Rendition, nth


@dataclass
class Item:
    document: Document
    route: Route
    confidence: float | None
    results: list[list[Rendition]]
    """For each sentence, its translation and alternatives. Empty until it is done."""


class TranslationRun:
    def __init__(
        self, request: TranslateRequest, open_channel: Callable[[Leg, bool], Channel], is_urgent: bool
    ) -> None:
        if request.format == "raw" and request.glossary:
            raise InvalidInputError("The `raw` format cannot apply a glossary. Use `text`.")
        if request.stream and request.alternatives:
            raise InvalidInputError("Alternatives cannot be streamed. Leave out one of the two.")
        self._request, self._channel, self._is_urgent = request, cache(open_channel), is_urgent
        self._models = cache(partial(_open_models, request, self._channel))
        self._glossary: Glossary | None = None
        self._items: list[Item] = []
        self._progress = asyncio.Event()

    def read(self, routing: Routing) -> None:
        """All that can refuse a request happens here, before any model runs."""
        request = self._request
        self._glossary = Glossary(request.glossary.items()) if request.glossary else None
        named = (request.ignore_tags, request.splitting_tags, request.non_splitting_tags)
        rules = TagRules(*(frozenset(map(str.lower, tags) if request.format == "html" else tags) for tags in named))

        def read_item(text: str) -> Item:
            route, confidence = routing(partial(readable_text, text, request.format, rules))
            if not route.legs:
                return Item(Document(text, ()), route, confidence, [])
            if request.format == "raw":
                self._channel(route.legs[0], self._is_urgent).require_fit(text)
            document = Document.read(text, request.format, (route.source, route.target), rules, request.split_sentences)
            return Item(document, route, confidence, [[] for _ in document.sentences])

        self._items = map_items(read_item, request.items)

    async def translate(self, window: Callable[[], int]) -> None:
        """Long sentences go first, so that the batch stays full to the end."""
        sentences = sorted(self._sentences(), key=lambda pair: -len(pair[0].document.sentences[pair[1]].passage.text))
        await for_each(sentences, self._translate_sentence, window)

    def translations(self) -> list[Translation]:
        return [self._whole(item) for item in self._items]

    async def stream(self, window: Callable[[], int]) -> AsyncGenerator[Piece, None]:
        sentences = self._sentences()
        for first in sentences[:1]:  # Alone and urgent, it comes as soon as any short request would.
            await self._translate_sentence(first, is_first=True)
        async with in_background(for_each(sentences[1:], self._translate_sentence, window)) as rest:
            rest.add_done_callback(lambda _: self._progress.set())
            for index, item in enumerate(self._items):
                best: list[Rendition] = []
                writer, start, length = Writer(item.document, best), 0, 0
                for count, end in item.document.instalments():
                    while not all(item.results[len(best) : count]):
                        if rest.done():
                            rest.result()
                        self._progress.clear()
                        await self._progress.wait()
                    fresh = [options[0] for options in item.results[len(best) : count]]
                    best += fresh
                    written = writer.write((start, end))
                    yield Piece(index=index, **self._describe(item, written, fresh, length))
                    start, length = end, length + len(written.text)

    def summary(self) -> Summary:
        cost = Cost.total(options[0].cost for item in self._items for options in item.results)
        usage = Usage(source_tokens=cost.source_tokens, target_tokens=cost.target_tokens)
        return {"model": name_models(item.route for item in self._items), "usage": usage}

    def _sentences(self) -> list[tuple[Item, int]]:
        return [(item, index) for item in self._items for index in range(len(item.results))]

    async def _translate_sentence(self, place: tuple[Item, int], is_first: bool = False) -> None:
        (item, index), request = place, self._request
        passage, spans = item.document.sentences[index]
        models = self._models(item.route.legs, self._is_urgent or is_first)
        aligned = request.alignment or request.attention or bool(passage.tags)
        if request.format == "raw":
            item.results[index] = await translate_raw(passage.text, models, aligned)
        else:
            item.results[index] = await translate_sentence(passage.text, spans, models, self._glossary, aligned)
        self._progress.set()

    def _whole(self, item: Item) -> Translation:
        def write(rank: int) -> tuple[Written, list[Rendition]]:
            renditions = [nth(options, rank) for options in item.results]
            return Writer(item.document, renditions).write((0, len(item.document.source))), renditions

        translation = self._describe(item, *write(0))
        if self._request.alternatives:
            others = map(write, range(1, max(map(len, item.results), default=1)))
            scores = {written.text: Cost.total(part.cost for part in parts).score for written, parts in others}
            scores.pop(translation["text"], None)
            translation["alternatives"] = [{"text": text, "score": score} for text, score in scores.items()]
        return translation

    def _describe(self, item: Item, written: Written, renditions: Sequence[Rendition], offset: int = 0) -> Translation:
        faults = sorted({fault for rendition in renditions for fault in rendition.faults}, key=lambda fault: fault.name)
        translation = Translation(
            text=written.text,
            source=item.route.source,
            target=item.route.target,
            score=Cost.total(rendition.cost for rendition in renditions).score,
            warnings=[{"code": fault.name.lower(), "message": fault.message} for fault in faults],
        )
        if len(item.route.legs) > 1:
            translation["pivot"] = PIVOT
        if item.confidence is not None:
            translation["source_confidence"] = round(item.confidence, 4)
        if self._request.alignment:
            translation["alignment"] = _word_links(strongest(written.links), offset)
        if self._request.attention:
            translation["attention"] = _word_links(written.links, offset)
        return translation


def _open_models(
    request: TranslateRequest, channel: Callable[[Leg, bool], Channel], legs: tuple[Leg, ...], is_urgent: bool
) -> list[SentenceModel]:
    return [
        SentenceModel(channel(leg, is_urgent), request, request.alternatives if leg is legs[-1] else 0) for leg in legs
    ]


def _word_links(links: Sequence[Link], offset: int) -> list[WordLink]:
    moved = sorted((link.moved(0, offset) for link in links), key=lambda link: (link.target, link.source))
    return [
        {"source": list(source), "target": list(target), "weight": round(weight, 3)} for source, target, weight in moved
    ]


def name_models(routes: Iterable[Route]) -> str:
    """`a + b` for a pivot, and commas between the routes of different items."""
    names = (" + ".join(leg.model for leg in route.legs) for route in dict.fromkeys(routes) if route.legs)
    return ", ".join(dict.fromkeys(names))
