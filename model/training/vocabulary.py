"""Learns one SentencePiece vocabulary for both languages."""

import io
from collections.abc import Iterable

import sentencepiece

from dragoman import languages
from dragoman.errors import InvalidInputError
from dragoman.model.families.source import sentencepiece_pieces
from dragoman.tokenizer import Prompt, Tokenizer, Vocabulary

SAMPLE_SIZE = 4_000_000
END_ID, UNKNOWN_ID, START_ID = range(3)


def learn_tokenizer(sentences: Iterable[str], size: int, source: str, target: str) -> Tokenizer:
    """It has fewer than `size` pieces if the text offers no more."""
    model = io.BytesIO()
    sentencepiece.set_random_generator_seed(0)
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.99999,
            input_sentence_size=SAMPLE_SIZE,
            eos_id=END_ID,
            unk_id=UNKNOWN_ID,
            bos_id=START_ID,
            minloglevel=2,
        )
    except RuntimeError as error:
        reason = str(error).rpartition("] ")[2].strip() or "it is empty"
        raise InvalidInputError(f"No vocabulary of {size} pieces could be learnt from the text: {reason}") from None
    vocabulary = Vocabulary(
        pieces=sentencepiece_pieces(model.getvalue()),
        start_id=START_ID,
        end_id=END_ID,
        unknown_id=UNKNOWN_ID,
        control_ids=[END_ID, START_ID],
        banned_ids=[START_ID],
        sources={languages.normalize(source): Prompt()},
        targets={languages.normalize(target): Prompt()},
    )
    return Tokenizer(vocabulary, model.getvalue(), model.getvalue())
