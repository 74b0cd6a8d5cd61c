"""T5, and its gated relatives flan-t5 and MADLAD-400."""

import re

import numpy as np
from sentencepiece import SentencePieceProcessor

from dragoman import languages
from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import ModelConfig
from dragoman.model.families.source import (
    ACTIVATIONS,
    Renames,
    Source,
    control_ids,
    language_tokens,
    sentencepiece_pieces,
)
from dragoman.tokenizer import Prompt, Tokenizer, Vocabulary

RENAMES: Renames = (
    (r"\.relative_bias", ".block.0.layer.0.SelfAttention.relative_attention_bias"),
    (r"^(encoder|decoder)\.norm", r"\1.final_layer_norm"),
    (r"\.layers\.", ".block."),
    (r"self_attention", "layer.0.SelfAttention"),
    (r"cross_attention", "layer.1.EncDecAttention"),
    (r"^(encoder.*)feed_forward", r"\1layer.1.DenseReluDense"),
    (r"^(decoder.*)feed_forward", r"\1layer.2.DenseReluDense"),
    (r"[A-Z]\w+_norm", "layer_norm"),
    (r"\.(?:(q)uery|(k)ey|(v)alue|(o)ut)\.", r".\1\2\3\4."),
    (r"\.gate\.", ".wi_0."),
    (r"\.down\.", ".wo."),
    (r"^(.*)\.up\.weight", r"\1.wi.weight|\1.wi_1.weight"),
    (r"^embedding.*", "shared.weight|decoder.embed_tokens.weight|encoder.embed_tokens.weight"),
    (r"^output\.", "lm_head."),
)
# What the original T5 was trained on, for the many checkpoints whose config does not say.
ORIGINAL_TASKS = {
    f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
    for code, name in {"de": "German", "fr": "French", "ro": "Romanian"}.items()
}


def load(source: Source) -> Checkpoint:
    fields = source.config
    feed_forward = fields.get("feed_forward_proj", "relu")
    config = ModelConfig(
        vocab_size=fields["vocab_size"],
        encoder_layers=fields["num_layers"],
        decoder_layers=fields.get("num_decoder_layers") or fields["num_layers"],
        width=fields["d_model"],
        heads=fields["num_heads"],
        head_size=fields["d_kv"],
        feed_forward_width=fields["d_ff"],
        max_length=fields.get("n_positions", 512),
        norm="rms",
        norm_first=True,
        norm_epsilon=fields.get("layer_norm_epsilon", 1e-6),
        activation=ACTIVATIONS[feed_forward.replace("gated-gelu", "gelu_new").removeprefix("gated-")],  # type: ignore[arg-type]
        gated=feed_forward.startswith("gated-"),
        biases=False,
        scale_attention=False,
        positions="relative",
        relative_buckets=fields.get("relative_attention_num_buckets", 32),
        relative_max_distance=fields.get("relative_attention_max_distance", 128),
        scale_embeddings=False,
        tied_output=_is_tied(source),
        scale_output=fields.get("scale_decoder_outputs", fields.get("tie_word_embeddings", True)),
    )
    return source.checkpoint(config, load_tokenizer(source), RENAMES)


def _is_tied(source: Source) -> bool:
    """The tensors tell, since transformers 5 saves every T5 config as tied."""
    tensors = source.tensors
    if "lm_head.weight" not in tensors:
        return True
    return "shared.weight" in tensors and np.array_equal(tensors.read("lm_head.weight"), tensors.read("shared.weight"))


def load_tokenizer(source: Source) -> Tokenizer:
    fields, model = source.config, source.read("spiece.model")
    splitter, pieces = SentencePieceProcessor(model_proto=model), sentencepiece_pieces(model)
    pieces += [""] * (fields["vocab_size"] - len(pieces))
    target_tokens = language_tokens(pieces, r"<2([a-z]{2,3}(?:_\w+)?)>")  # MADLAD-400
    if target_tokens:
        source_language, prefixes = languages.ANY_LANGUAGE, {code: pieces[id_] for code, id_ in target_tokens.items()}
    else:
        source_language, prefixes = _task_prefixes(fields.get("task_specific_params") or {})
    vocabulary = Vocabulary(
        pieces=pieces,
        start_id=fields.get("decoder_start_token_id", fields["pad_token_id"]),
        end_id=fields["eos_token_id"],
        unknown_id=splitter.unk_id(),
        control_ids=control_ids(pieces, fields["eos_token_id"], fields["pad_token_id"], *target_tokens.values()),
        sources={source_language: Prompt()},
        targets={code: Prompt(encoder=splitter.encode(prefix)) for code, prefix in prefixes.items()},
    )
    return Tokenizer(vocabulary, model, model)


def _task_prefixes(tasks: dict[str, dict[str, str]]) -> tuple[str, dict[str, str]]:
    """The first source language that the tasks name, and the prefix for each of its targets."""
    pairs = [match for name in tasks if (match := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name))]
    if not pairs:
        return _task_prefixes(ORIGINAL_TASKS)
    source = pairs[0][1]
    prefixes = {languages.normalize(pair[2]): tasks[pair[0]]["prefix"] for pair in pairs if pair[1] == source}
    return languages.normalize(source), prefixes
