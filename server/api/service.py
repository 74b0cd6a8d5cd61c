"""What every route needs."""

from dataclasses import dataclass

from fastapi import Request

from dragoman.server.api.access import Access
from dragoman.server.api.metrics import Metrics
from dragoman.server.schemas import TranslateReply, TranslateRequest
from dragoman.server.translator import Translator


@dataclass
class Service:
    translator: Translator
    metrics: Metrics
    access: Access
    request_timeout: float | None = None
    in_flight: int = 0
    is_draining: bool = False
    characters: int = 0
    """Translated since the start."""

    @staticmethod
    def of(request: Request) -> "Service":
        return request.app.state.service

    @property
    def max_body_bytes(self) -> float:
        """Room for a text and its translation, escaped as JSON or as a form, and for a glossary."""
        return 8 * self.translator.max_text_bytes + 2**20

    async def translate(self, request: TranslateRequest) -> TranslateReply:
        reply = await self.translator.translate_async(request)
        self.metrics.count_warnings(reply["translations"])
        self.characters += sum(map(len, request.items))
        return reply
