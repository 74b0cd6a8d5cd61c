"""The peer: CTranslate2 behind FastAPI, with a dynamic batcher. `speed.py` starts it."""

import asyncio
import os
from pathlib import Path

import ctranslate2
import sentencepiece
import typer
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel


class Request(BaseModel):
    text: str | list[str]
    translation: list[str] | None = None
    beam_size: int = 4
    batch_size: int
    """The benchmark tries several, so that the peer is at its best."""


class Batcher:
    """Whenever a worker is free it takes all that waits, which CTranslate2 sorts by length and cuts into batches."""

    def __init__(self, run, workers):
        self._run, self._free, self._waiting = run, asyncio.Semaphore(workers), []

    async def submit(self, items, request):
        self._waiting.append((items, future := asyncio.Future()))
        self._last = asyncio.create_task(self._serve(request))
        return await future

    async def _serve(self, request):
        async with self._free:
            taken, self._waiting = self._waiting, []
            if taken:
                everything = [item for items, _ in taken for item in items]
                results = iter(await asyncio.to_thread(self._run, everything, request))
                for items, future in taken:
                    future.set_result([next(results) for _ in items])


def main(
    model: Path, pieces: Path, port: int, workers: int, threads: int, device: str, precision: str, forced_length: int
):
    engine = ctranslate2.Translator(
        str(model), device, compute_type=precision, inter_threads=workers, intra_threads=threads
    )
    splitter = sentencepiece.SentencePieceProcessor(model_file=str(pieces))
    prefix = os.environ.get("PEER_PREFIX", "")
    lengths = {"min_decoding_length": forced_length, "max_decoding_length": forced_length} if forced_length else {}

    def read(text):
        return [*splitter.encode_as_pieces(prefix + text), "</s>"]

    def translate(texts, request):
        sources = list(map(read, texts))
        found = engine.translate_batch(
            sources, max_batch_size=request.batch_size, beam_size=request.beam_size, **lengths
        )
        return [{"text": splitter.decode_pieces(result.hypotheses[0])} for result in found]

    def score(pairs, request):
        sources, targets = [read(text) for text, _ in pairs], [splitter.encode_as_pieces(text) for _, text in pairs]
        found = engine.score_batch(sources, targets, max_batch_size=request.batch_size)
        return [{"log_prob": sum(result.log_probs)} for result in found]

    app, translating, scoring = FastAPI(), Batcher(translate, workers), Batcher(score, workers)

    @app.post("/translate")
    async def translate_route(request: Request):
        texts = [request.text] if isinstance(request.text, str) else request.text
        return JSONResponse({"translations": await translating.submit(texts, request)})

    @app.post("/score")
    async def score_route(request: Request):
        pairs = list(zip(request.text, request.translation, strict=True))
        return JSONResponse({"scores": await scoring.submit(pairs, request)})

    uvicorn.run(app, port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
