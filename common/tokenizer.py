"""Text to token ids and back, with character offsets, for every model family."""

import codecs
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

from pydantic import BaseModel
from sentencepiece import SentencePieceProcessor

WORD_START = "▁"
Span = tuple[int, int]
"""Character offsets: the start, and one past the end."""


class Prompt(BaseModel, frozen=True):
    """The tokens that tell a model a language."""

    encoder: tuple[int, ...] = ()
    """Placed before the source text."""
    decoder: tuple[int, ...] = ()
    """Forced as the first output."""


class Vocabulary(BaseModel, frozen=True):
    """What the model's token ids mean. They need not be SentencePiece's own."""

    pieces: list[str]
    source_pieces: list[str] | None = None
    """Only where the source side has a vocabulary of its own."""
    start_id: int
    end_id: int
    unknown_id: int
    control_ids: list[int]
    """Tokens that are not text: they are never read from it or written to it."""
    banned_ids: list[int] = []
    """Tokens that decoding never chooses."""
    sources: dict[str, Prompt]
    targets: dict[str, Prompt]


class Tokenizer:
    FILES = ("vocabulary.json", "source.spm", "target.spm")

    def __init__(self, vocabulary: Vocabulary, source_model: bytes, target_model: bytes) -> None:
        self.vocabulary = vocabulary
        self._models = (source_model, target_model)
        self.source = Encoder(source_model, vocabulary.source_pieces or vocabulary.pieces, vocabulary)
        self._has_one_side = source_model == target_model and not vocabulary.source_pieces

    @classmethod
    def load(cls, folder: Path) -> "Tokenizer":
        vocabulary, source_model, target_model = ((folder / name).read_bytes() for name in cls.FILES)
        return cls(Vocabulary.model_validate_json(vocabulary), source_model, target_model)

    def save(self, folder: Path) -> None:
        for name, content in zip(self.FILES, (self.vocabulary.model_dump_json().encode(), *self._models), strict=True):
            (folder / name).write_bytes(content)

    @cached_property
    def target(self) -> "Encoder":
        return self.source if self._has_one_side else Encoder(self._models[1], self.vocabulary.pieces, self.vocabulary)

    def prompt(self, source: str, target: str) -> Prompt:
        """All that goes before the text on either side, the decoder's start token included."""
        reading, writing = self.vocabulary.sources[source], self.vocabulary.targets[target]
        return Prompt(encoder=writing.encoder + reading.encoder, decoder=(self.vocabulary.start_id, *writing.decoder))

    @cached_property
    def order_words(self) -> frozenset[str]:
        """The words with which prompts begin, for a model that is told its task in plain text."""
        pieces = self.vocabulary.source_pieces or self.vocabulary.pieces
        firsts = (pieces[prompt.encoder[0]] for prompt in self.vocabulary.targets.values() if prompt.encoder)
        return frozenset(piece.removeprefix(WORD_START) for piece in firsts if piece.startswith(WORD_START))

    def copies(self, text: str) -> bool:
        """Whether the model can both read and write these characters."""
        return self.source.keeps(text) and self.target.keeps(text)

    def decode(self, ids: Sequence[int], unknown: str = "") -> str:
        """The unknown token is written as `unknown`. Half of a character in byte tokens is left out."""
        return b"".join(self._spell(ids, unknown)).decode(errors="ignore").strip(" ")

    def decoded_spans(self, ids: Sequence[int], unknown: str = "") -> list[Span]:
        """Each token's place in what `decode` gives."""
        parts = list(map(codecs.getincrementaldecoder("utf-8")("ignore").decode, self._spell(ids, unknown)))
        text, lengths = "".join(parts), map(len, parts)
        indent, length = len(text) - len(text.lstrip(" ")), len(text.strip(" "))
        return list(pairwise(min(max(bound, 0), length) for bound in accumulate(lengths, initial=-indent)))

    def _spell(self, ids: Sequence[int], unknown: str) -> list[bytes]:
        surfaces, unknown_id = self._surfaces, self.vocabulary.unknown_id
        return [unknown.encode() if id_ == unknown_id else surfaces[id_] for id_ in ids]

    @cached_property
    def _surfaces(self) -> list[bytes]:
        surfaces = [piece.replace(WORD_START, " ").encode() for piece in self.vocabulary.pieces]
        for byte in range(256):
            if (id_ := self.target.ids.get(f"<0x{byte:02X}>")) is not None:
                surfaces[id_] = bytes([byte])
        for id_ in self.vocabulary.control_ids:
            surfaces[id_] = b""
        return surfaces


class Encoder:
    """One side's SentencePiece model, joined to the model's ids."""

    def __init__(self, model: bytes, pieces: list[str], vocabulary: Vocabulary) -> None:
        self.splitter = SentencePieceProcessor(model_proto=model)
        control = {vocabulary.pieces[id_] for id_ in vocabulary.control_ids}
        self.ids = {piece: id_ for id_, piece in enumerate(pieces) if piece not in control}
        self._unknown_id = vocabulary.unknown_id

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(piece, self._unknown_id) for piece in self.splitter.encode_as_pieces(text)]

    def spans(self, text: str) -> list[Span]:
        """The place in `text` of each token that `encode` gives."""
        return self.splitter.encode_as_offset_mapping(text)["offsets"]

    def keeps(self, text: str) -> bool:
        """Whether the model sees each of these characters as it is: none is unknown, dropped or normalized."""
        return self._characters.issuperset(text)

    def likelihood(self, word: str) -> float:
        """SentencePiece's own measure of how common a word is."""
        return sum(map(self.splitter.get_score, self.splitter.encode(word)))

    @cached_property
    def letters(self) -> str:
        return "".join(sorted({character.lower()[0] for character in self._characters if character.isalpha()}))

    @cached_property
    def _characters(self) -> frozenset[str]:
        """Those with a piece of their own. Byte pieces do not count: a model rarely copies them right."""
        splitter = self.splitter
        single = (piece for piece in self.ids if len(piece) == 1 and splitter.piece_to_id(piece) != splitter.unk_id())
        return frozenset({" ", *(piece for piece in single if splitter.normalize(piece)[-1:] == piece)} - {WORD_START})
