"""Marian: the OPUS-MT models."""

import json

from langcodes import Language

from dragoman.languages import ANY_LANGUAGE
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.families.source import (
    BART_RENAMES,
    Source,
    bart_config,
    control_ids,
    language_code,
    language_tokens,
    piece_list,
)
from dragoman.tokenizer import Prompt, Tokenizer, Vocabulary


def load(source: Source) -> Checkpoint:
    size = source.config["vocab_size"]
    shared = source.config.get("share_encoder_decoder_embeddings", True)
    config = bart_config(
        source,
        vocab_size=size if shared else source.config["decoder_vocab_size"],
        source_vocab_size=None if shared else size,
        output_bias="final_logits_bias" in source.tensors,
    )
    return source.checkpoint(config, load_tokenizer(source, config.vocab_size), BART_RENAMES)


def load_tokenizer(source: Source, target_size: int) -> Tokenizer:
    settings = source.optional_json("tokenizer_config.json")
    generation = source.config | source.optional_json("generation_config.json")
    pieces = source_pieces = piece_list(json.loads(source.read("vocab.json")), source.config["vocab_size"])
    if settings.get("separate_vocabs"):
        pieces = piece_list(json.loads(source.read("target_vocab.json")), target_size)
    target_tokens = language_tokens(source_pieces, r">>([a-z]{2,3}(?:_\w+)?)<<")
    targets = {code: Prompt(encoder=(id_,)) for code, id_ in target_tokens.items()}
    end_id, pad_id = generation["eos_token_id"], generation["pad_token_id"]
    vocabulary = Vocabulary(
        pieces=pieces,
        source_pieces=None if pieces is source_pieces else source_pieces,
        start_id=generation["decoder_start_token_id"],
        end_id=end_id,
        unknown_id=pieces.index("<unk>"),
        control_ids=control_ids(pieces, end_id, pad_id, *(target_tokens.values() if pieces is source_pieces else ())),
        banned_ids=[ids[0] for ids in generation.get("bad_words_ids") or [] if len(ids) == 1],
        sources=_stated_languages(settings.get("source_lang")),
        targets=targets or _stated_languages(settings.get("target_lang")),
    )
    return Tokenizer(vocabulary, source.read("source.spm"), source.read("target.spm"))


def _stated_languages(name: str | None) -> dict[str, Prompt]:
    """OPUS-MT names one language (`de`, `deu`), several (`de+nl`) or a group (`gem`, `ROMANCE`)."""
    codes = [language_code(part) for part in (name or ANY_LANGUAGE).split("+")]
    if all(code and _is_one_language(code) for code in codes):
        return {code: Prompt() for code in codes if code}
    return {ANY_LANGUAGE: Prompt()}


def _is_one_language(code: str) -> bool:
    language = Language.get(code)
    return language.is_valid() and not language.language_name().lower().endswith("languages")
