"""One request's way to one model: text in, jobs to the engine, text out."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from statistics import fmean

from dragoman.bundle import CANDIDATES, Bundle
from dragoman.errors import TooLargeError
from dragoman.server.engine.admission import Caller
from dragoman.server.engine.engine import Engine
from dragoman.server.engine.jobs import Align, Hypothesis, Score, Translate
from dragoman.server.routing import Leg
from dragoman.server.schemas import PairScore, TranslateRequest
from dragoman.server.text.alignment import Attention
from dragoman.server.text.drafts import Draft
from dragoman.server.text.letters import UNKNOWN
from dragoman.server.text.rendition import Cost
from dragoman.tokenizer import Prompt

MAX_SENTENCE_TOKENS = 150
"""Models were trained on sentences. Well before their limit they begin to leave parts out."""
RETRY_BEAM = 4
LEAD = "(1)"
"""It suits any language. A model that has copied it is reading the text, and usually goes on doing so."""
BLANK = "..."
"""A text that says nothing."""
MAX_TOKEN_CHARACTERS = 32


class Channel:
    def __init__(self, engine: Engine, caller: Caller, bundle: Bundle, leg: Leg, is_urgent: bool) -> None:
        self.tokenizer, self.capacity = bundle.tokenizer, bundle.manifest.cache.capacity
        self.prompt, self.leg = self.tokenizer.prompt(leg.source, leg.target), leg
        self._engine, self._caller, self._is_urgent = engine, caller, is_urgent
        self._measured: dict[str, list[int]] = {}

    def with_lead(self) -> "Channel":
        """A channel that puts `LEAD` before each text, and forces it as the start of each translation."""
        led, tokenizer = copy(self), self.tokenizer
        led.prompt = Prompt(
            encoder=(*self.prompt.encoder, *tokenizer.source.encode(LEAD)),
            decoder=(*self.prompt.decoder, *tokenizer.target.encode(LEAD)),
        )
        led._measured = {}
        return led

    def encode(self, text: str) -> list[int]:
        if measured := self._measured.pop(text, None):
            return measured
        return [*self.prompt.encoder, *self.tokenizer.source.encode(text), self.tokenizer.vocabulary.end_id]

    def measure(self, text: str) -> int:
        """Its number of tokens. They are kept, since it is usually translated next."""
        self._measured[text] = ids = self.encode(text)
        return len(ids)

    def require_fit(self, text: str) -> None:
        if (length := self.measure(text)) > self.capacity:
            raise TooLargeError(
                f"The text has {length} tokens, and `raw` takes {self.capacity}. Use the `text` format."
            )

    async def translate(self, job: Translate) -> list[Hypothesis]:
        return await self._engine.run(self._caller, self.leg.model, job, self._is_urgent)

    async def attend(self, text: str, draft: Draft) -> Attention:
        """A target token's attention is read at the step where it is the decoder's input."""
        end_id, skipped = self.tokenizer.vocabulary.end_id, len(self.prompt.decoder)
        written = [token for token in draft.tokens if token != end_id][: self.capacity - skipped]
        job = Align(self.encode(text), [*self.prompt.decoder, *written, end_id])
        weights = await self._engine.run(self._caller, self.leg.model, job, self._is_urgent)
        places = self.tokenizer.source.spans(text), self.tokenizer.decoded_spans(draft.tokens, UNKNOWN)[: len(written)]
        return Attention(weights[skipped:, len(self.prompt.encoder) : -1], *places)

    async def log_probs(self, source: list[int], written: Sequence[int]) -> list[float]:
        job = Score(source, [*self.prompt.decoder, *written])
        return (await self._engine.run(self._caller, self.leg.model, job, self._is_urgent))[-len(written) :].tolist()

    async def score(self, text: str, translation: str, with_tokens: bool) -> PairScore:
        reach = MAX_TOKEN_CHARACTERS * self.capacity  # What is longer cannot fit, and is not worth tokenizing.
        vocabulary, source = self.tokenizer.vocabulary, self.encode(text[:reach])
        written = [*self.tokenizer.target.encode(translation[:reach]), vocabulary.end_id]
        result = PairScore(log_prob=None, token_count=None, score=None, warnings=[])
        if with_tokens:
            result["tokens"] = None
        longest = max(len(source), len(self.prompt.decoder) + len(written) - 1)
        if longest > self.capacity or max(len(text), len(translation)) > reach:
            message = f"The model takes {self.capacity} tokens on each side. Score shorter pairs."
            result["warnings"].append({"code": "too_long", "message": message})
            return result
        if vocabulary.unknown_id in source or vocabulary.unknown_id in written:
            message = "Some characters are not in the model's vocabulary, and were scored as unknown."
            result["warnings"].append({"code": "unknown_character", "message": message})
        log_probs = await self.log_probs(source, written)
        if with_tokens:
            pieces = (vocabulary.pieces[token] for token in written)
            result["tokens"] = [{"token": a, "log_prob": b} for a, b in zip(pieces, log_probs, strict=True)]
        result.update({"log_prob": sum(log_probs), "token_count": len(written), "score": sum(log_probs) / len(written)})
        return result


@dataclass
class SentenceModel:
    """A channel and a request's options, as a `text.drafts.Model`."""

    channel: Channel
    request: TranslateRequest
    alternatives: int
    is_led: bool = False

    def __post_init__(self) -> None:
        self.tokenizer, self.target_language = self.channel.tokenizer, self.channel.leg.target.partition("-")[0]

    async def attend(self, text: str, draft: Draft) -> Attention:
        return await self.channel.attend(text, draft)

    async def judge(self, text: str, beginning: str) -> float:
        tokens = (await self.channel.score(text, beginning, with_tokens=True))["tokens"] or []
        return sum(token["log_prob"] for token in tokens[:-1])

    def with_lead(self) -> "SentenceModel":
        return replace(self, channel=self.channel.with_lead(), is_led=True)

    async def score_blind(self, draft: Draft) -> float:
        return fmean(await self.channel.log_probs(self.channel.encode(BLANK), draft.tokens))

    def fits(self, text: str) -> bool:
        return self.channel.measure(text) <= min(self.channel.capacity * 2 // 3, MAX_SENTENCE_TOKENS)

    async def translate(self, text: str, retries: int) -> list[Draft]:
        channel, request = self.channel, self.request
        source = channel.encode(text)
        room = channel.capacity + 1 - len(channel.prompt.decoder)
        if len(source) > channel.capacity:  # Longer stand-ins have made it too long.
            return [Draft("", Cost(), complete=False)]
        beam_size = max(request.beam_size, self.alternatives + 1)
        job = Translate(
            source,
            channel.prompt.decoder,
            max_length=room if request.format == "raw" else min(room, (3 if retries else 2) * len(source) + 10),
            beam_size=min(max(beam_size + 2, RETRY_BEAM), CANDIDATES) if retries else beam_size,
            length_penalty=request.length_penalty,
            keep_all=retries > (beam_size == 1) or self.alternatives > 0,  # After greedy, a plain beam often does.
            is_retry=retries > 0 or self.is_led,
        )
        return [
            Draft(self.tokenizer.decode(tokens, UNKNOWN), Cost(len(source), len(tokens), log_prob), complete, tokens)
            for tokens, log_prob, complete in await channel.translate(job)
        ]
