"""M2M100 and NLLB: one architecture with two vocabularies."""

import json

from dragoman.model.checkpoint import Checkpoint
from dragoman.model.families.source import (
    BART_RENAMES,
    Source,
    bart_config,
    control_ids,
    language_tokens,
    piece_list,
    sentencepiece_pieces,
)
from dragoman.tokenizer import Prompt, Tokenizer, Vocabulary

FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
LANGUAGE_TOKEN = r"_*([a-z]{2,3}(?:_[A-Z][a-z]{3})?)_*"  # __de__ or deu_Latn


def load(source: Source) -> Checkpoint:
    config = bart_config(source, vocab_size=source.config["vocab_size"], norm_first=True, fairseq_sinusoids=True)
    return source.checkpoint(config, load_tokenizer(source), BART_RENAMES)


def load_tokenizer(source: Source) -> Tokenizer:
    model = source.read("sentencepiece.bpe.model")
    if (source.folder / "vocab.json").exists():
        ids = json.loads(source.read("vocab.json"))
        words = piece_list(ids, len(ids))
    else:  # NLLB keeps SentencePiece's order, after fairseq's special tokens in place of SentencePiece's three.
        words = FAIRSEQ_SPECIALS + sentencepiece_pieces(model)[3:]
    settings = source.optional_json("special_tokens_map.json") | source.optional_json("tokenizer_config.json")
    listed = settings.get("additional_special_tokens") or settings["extra_special_tokens"]
    names = [token if isinstance(token, str) else token["content"] for token in listed]
    # `ns` is M2M100's own code for Northern Sotho.
    found = language_tokens((name.replace("__ns__", "__nso__") for name in names), LANGUAGE_TOKEN)
    language_ids = {code: len(words) + index for code, index in found.items()}
    pieces = words + names + [""] * (source.config["vocab_size"] - len(words) - len(names))
    vocabulary = Vocabulary(
        pieces=pieces,
        start_id=source.config["decoder_start_token_id"],
        end_id=source.config["eos_token_id"],
        unknown_id=pieces.index("<unk>"),
        control_ids=control_ids(pieces, 0, 1, 2, *range(len(words), len(pieces))),
        sources={code: Prompt(encoder=(id_,)) for code, id_ in language_ids.items()},
        targets={code: Prompt(decoder=(id_,)) for code, id_ in language_ids.items()},
    )
    return Tokenizer(vocabulary, model, model)
