"""Models in Hugging Face's layouts with seeded weights, and made-up text for them. Nothing here needs the network."""

import io
import json
import random

import sentencepiece
import torch
import transformers

SYLLABLES = [onset + vowel for onset in "bdfghklmnprstvz" for vowel in "aeiou"]
TINY = {"d_model": 32, "layers": 2, "attention_heads": 4, "ffn_dim": 64, "max_position_embeddings": 64}
BASE = {"d_model": 512, "layers": 6, "attention_heads": 8, "ffn_dim": 2048, "max_position_embeddings": 512}


def made_up_sentences(count, words=(3, 12), seed=0, vocabulary=300):
    lexicon_random, draw = random.Random(0), random.Random(seed)
    lexicon = ["".join(lexicon_random.choices(SYLLABLES, k=lexicon_random.randint(1, 3))) for _ in range(vocabulary)]
    return [" ".join(draw.choices(lexicon, k=draw.randint(*words))).capitalize() + "." for _ in range(count)]


def learn_pieces(sentences, size, **settings):
    """A SentencePiece model, and its pieces."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*sentences, *["0 1 2 3 4 5 6 7 8 9 , ? ! Q X Z K V J"] * 5]),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        **settings,
    )
    splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return model.getvalue(), splitter.id_to_piece(list(range(len(splitter))))


def bart_settings(shape):
    """`layers`, `attention_heads` and `ffn_dim` are the same on both sides."""
    sided = ("layers", "attention_heads", "ffn_dim")
    both = {f"{side}_{name}": shape[name] for side in ("encoder", "decoder") for name in sided}
    return both | {name: value for name, value in shape.items() if name not in sided}


def seeded(model_class, config, seed=0):
    """Biases and norms are drawn too, so that one which is left out shows."""
    torch.manual_seed(seed)
    model = model_class(config).eval()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1 or name == "final_logits_bias":
                tensor += 0.1 * torch.randn_like(tensor)
    return model


def write_marian_tokenizer(folder, model, pieces, source, target):
    folder.mkdir(parents=True, exist_ok=True)
    for side in ("source", "target"):
        (folder / f"{side}.spm").write_bytes(model)
    (folder / "vocab.json").write_text(json.dumps({piece: id_ for id_, piece in enumerate(pieces)}))
    settings = {"source_lang": source, "target_lang": target, "tokenizer_class": "MarianTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def marian_config(size, shape, **differences):
    settings = {"pad_token_id": size - 1, "decoder_start_token_id": size - 1, "eos_token_id": 0}
    settings |= {"activation_function": "swish", "scale_embedding": True, "forced_eos_token_id": None}
    return transformers.MarianConfig(vocab_size=size, **bart_settings(shape) | settings | differences)


def write_t5(folder, sentences, length):
    """t5-small's shape, for sentences of up to `length` tokens."""
    model, _ = learn_pieces(sentences, 8000, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    config = transformers.T5Config(decoder_start_token_id=0, n_positions=length)
    seeded(transformers.T5ForConditionalGeneration, config).save_pretrained(folder)
    (folder / "spiece.model").write_bytes(model)
    return folder


def write_marian(folder, source="en", target="de", *, shape=TINY, sentences=None, size=0, tokens=(), ends=True):
    """An OPUS-MT folder. `size` pads the vocabulary. A model that never `ends` writes up to its length limit."""
    model, pieces = learn_pieces(sentences or made_up_sentences(500), 8000 if size else 200)
    pieces = ["</s>", "<unk>", *tokens, *pieces[3:]]
    pieces += [*(f"▁filler{number}" for number in range(size - len(pieces) - 1)), "<pad>"]
    write_marian_tokenizer(folder, model, pieces, source, target)
    spread = 0.3 if shape is TINY else 0.02  # Wide enough that a tiny model's output depends on its input.
    network = seeded(transformers.MarianMTModel, marian_config(len(pieces), shape, init_std=spread))
    network.final_logits_bias[0, 0] = 3.5 if ends else -50
    network.generation_config.bad_words_ids = [[len(pieces) - 1]]
    network.save_pretrained(folder)
    return folder
