"""The one class behind the HTTP API, the command line and `from dragoman import Translator`."""

import asyncio
import math
import threading
import weakref
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, aclosing
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, TypeVar

from dragoman import DEFAULT_MODEL
from dragoman.errors import InvalidInputError, TooLargeError, UnavailableError, UnsupportedLanguageError, map_items
from dragoman.server.channel import Channel
from dragoman.server.concurrency import for_each, off_the_loop
from dragoman.server.engine import cards
from dragoman.server.engine.admission import Caller
from dragoman.server.engine.engine import Engine
from dragoman.server.engine.jobs import Observer
from dragoman.server.loading import DeviceChoice, Loader, PrecisionChoice
from dragoman.server.routing import Leg, Route, Router, Routing
from dragoman.server.schemas import (
    Detection,
    DetectReply,
    ModelInfo,
    PairScore,
    Piece,
    Request,
    ScoreReply,
    ScoreRequest,
    Summary,
    TranslateReply,
    TranslateRequest,
    validate,
)
from dragoman.server.text import detection
from dragoman.server.translation import TranslationRun, name_models

T = TypeVar("T")
Model = str | PathLike[str]

BYTES_A_TOKEN = 4
TOKENS_AN_ITEM = 8
URGENT_TOKENS = 256
"""A request up to this size overtakes larger ones."""
BLOCKING_TOKENS = 1000
"""A larger request is read and written on another thread."""


class Translator:
    """Loads models and translates with them. Any number of threads may share one, and their work is batched."""

    def __init__(
        self,
        model: Model | Sequence[Model] = DEFAULT_MODEL,
        *,
        device: DeviceChoice = "auto",
        precision: PrecisionChoice = "auto",
        threads: int | None = None,
        cache_dir: Model | None = None,
        gpu_memory: float | None = None,
        max_queue_tokens: float = math.inf,
        max_items: float = math.inf,
        max_text_bytes: float = math.inf,
        observer: Observer | None = None,
    ) -> None:
        if device == "cuda":
            cards.find()  # Fails before anything is downloaded.
        loader = Loader(device, precision, threads, Path(cache_dir) if cache_dir else None)
        self.bundles = loader.load_all(
            [fspath(one) for one in ([model] if isinstance(model, str | PathLike) else model)]
        )
        self.router = Router({name: bundle.tokenizer.vocabulary for name, bundle in self.bundles.items()})
        self.max_items, self.max_text_bytes = max_items, max_text_bytes
        self.engine = Engine(self.bundles, loader.threads, gpu_memory, max_queue_tokens, observer or Observer())
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="dragoman-loop", daemon=True).start()
        self.close = weakref.finalize(self, _shut_down, self.engine, self._loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Blocking calls, with the options and the results of the HTTP API

    def translate(self, text: str | Sequence[str], target: str | None = None, **options: Any) -> TranslateReply:
        if options.get("stream"):
            raise InvalidInputError("To stream, call `Translator.stream`.")
        return self._wait(self.translate_async(validate(TranslateRequest, text=text, target=target, **options)))

    def stream(self, text: str | Sequence[str], target: str | None = None, **options: Any) -> Iterator[Piece | Summary]:
        """Each sentence in order as soon as it is done, and then the summary."""
        events = self.stream_async(validate(TranslateRequest, text=text, target=target, **options | {"stream": True}))

        async def take() -> Piece | Summary | None:
            return await anext(events, None)

        try:
            yield from iter(lambda: self._wait(take()), None)
        finally:
            self.submit(events.aclose())

    def score(
        self, text: str | Sequence[str], translation: str | Sequence[str], target: str | None = None, **options: Any
    ) -> ScoreReply:
        request = validate(ScoreRequest, text=text, translation=translation, target=target, **options)
        return self._wait(self.score_async(request))

    def detect(self, text: str | Sequence[str]) -> DetectReply:
        return self._wait(self.detect_async([text] if isinstance(text, str) else text))

    def models(self) -> list[ModelInfo]:
        return [
            ModelInfo(
                name=name,
                sources=list(bundle.tokenizer.vocabulary.sources),
                targets=list(bundle.tokenizer.vocabulary.targets),
                device=bundle.manifest.device,
                precision=bundle.manifest.precision,
                max_tokens=bundle.manifest.cache.capacity,
            )
            for name, bundle in self.bundles.items()
        ]

    def submit(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        """Starts one of the calls below from code that has no event loop."""
        if not self.close.alive:
            call.close()
            raise UnavailableError("The translator is closed.")
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    # The same on any event loop. Cancelling a call drops its work.

    async def translate_async(self, request: TranslateRequest) -> TranslateReply:
        with self._admit(request.items, request.glossary) as caller:
            run = await self._begin(request, caller)
            await run.translate(self.engine.window)
            translations = await off_the_loop(run.translations, caller.tokens > BLOCKING_TOKENS)
            return {"translations": translations, **run.summary()}

    async def stream_async(self, request: TranslateRequest) -> AsyncGenerator[Piece | Summary, None]:
        with self._admit(request.items, request.glossary) as caller:
            run = await self._begin(request, caller)
            async with aclosing(run.stream(self.engine.window)) as pieces:
                async for piece in pieces:
                    yield piece
            yield run.summary()

    async def score_async(self, request: ScoreRequest) -> ScoreReply:
        texts, translations = request.items, request.translations
        if len(texts) != len(translations) or type(request.text) is not type(request.translation):
            raise InvalidInputError("`text` and `translation` must be two strings, or two lists of one length.")
        with self._admit(texts, more=translations) as caller:
            routing, scores = self._routing(request), dict[int, PairScore]()
            routes = await off_the_loop(partial(_direct_routes, texts, routing), caller.tokens > BLOCKING_TOKENS)
            channels = {route: self._channel(caller, route.legs[0], _is_urgent(caller)) for route in set(routes)}

            async def score(index: int) -> None:
                scores[index] = await channels[routes[index]].score(texts[index], translations[index], request.tokens)

            order = sorted(range(len(texts)), key=lambda index: -len(texts[index]) - len(translations[index]))
            await for_each(order, score, self.engine.window)
            return {"scores": [scores[index] for index in range(len(texts))], "model": name_models(routes)}

    async def detect_async(self, texts: Sequence[str]) -> DetectReply:
        def detect(text: str) -> Detection:
            language, confidence = next(iter(detection.detect(text)), (None, 0))
            return {"language": language, "confidence": round(confidence, 4)}

        with self._admit(texts):
            return {"detections": await asyncio.to_thread(lambda: list(map(detect, texts)))}

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        future = self.submit(call)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def _admit(
        self, texts: Sequence[str], glossary: Mapping[str, str] | None = None, more: Sequence[str] = ()
    ) -> AbstractContextManager[Caller]:
        """The size is judged from the bytes, so that a refusal costs no tokenizing."""
        if len(texts) > self.max_items:
            raise TooLargeError(f"A request may hold {self.max_items} items. Send several.")
        try:
            size = max(len("".join(side).encode()) for side in (texts, more))
            terms = len("".join([*glossary, *glossary.values()]).encode()) if glossary else 0
        except UnicodeEncodeError:
            raise InvalidInputError("The text holds half of a surrogate pair. Send valid Unicode.") from None
        if size > self.max_text_bytes:
            raise TooLargeError(f"A request may hold {self.max_text_bytes} bytes of text. Send several.")
        tokens = size * (2 if more else 1) // BYTES_A_TOKEN + TOKENS_AN_ITEM * len(texts)
        return self.engine.admission.admit(tokens + terms // 200)  # A glossary is only read.

    async def _begin(self, request: TranslateRequest, caller: Caller) -> TranslationRun:
        run = TranslationRun(request, partial(self._channel, caller), _is_urgent(caller))
        is_long = caller.tokens > BLOCKING_TOKENS or len(request.glossary or ()) > BLOCKING_TOKENS
        await off_the_loop(partial(run.read, self._routing(request)), is_long)
        return run

    def _channel(self, caller: Caller, leg: Leg, is_urgent: bool) -> Channel:
        return Channel(self.engine, caller, self.bundles[leg.model], leg, is_urgent)

    def _routing(self, request: Request) -> Routing:
        router = self.router if request.model is None else self.router.only(request.model)
        return router.routing(request.source, request.target)


def _is_urgent(caller: Caller) -> bool:
    return caller.tokens <= URGENT_TOKENS


def _direct_routes(texts: Sequence[str], routing: Routing) -> list[Route]:
    def find(text: str) -> Route:
        route, _ = routing(partial(str, text))
        if len(route.legs) != 1:
            raise UnsupportedLanguageError(f"Scoring needs one model that translates {route.source} to {route.target}.")
        return route

    return map_items(find, texts)


def _shut_down(engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
    """Calls that are under way end with the engine's error, so the loop runs until they have."""

    async def stop() -> None:
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        loop.call_soon(loop.stop)

    engine.close()
    loop.call_soon_threadsafe(lambda: loop.create_task(stop()))
