"""Training speed against a plain `nn.Transformer` loop and JoeyNMT: one size, the same batches, alternating rounds."""

import time
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import torch
import typer
from torch import nn

from dragoman.model.network import Transformer
from dragoman.model.training.corpus import PADDING, Corpus, read_pairs
from dragoman.model.training.dropout import PooledDropout
from dragoman.model.training.settings import MODELS, RECIPES
from dragoman.model.training.team import Team
from dragoman.model.training.trainer import Trainer
from dragoman.model.training.vocabulary import learn_tokenizer

CONFIG, RECIPE = MODELS["tiny"], RECIPES["tiny"]


def plain_loop(corpus):
    """It too has dropout only on the residual branches, so that both do the same work."""
    sizes = (CONFIG.width, CONFIG.heads, CONFIG.encoder_layers, CONFIG.decoder_layers, CONFIG.feed_forward_width)
    body = nn.Transformer(*sizes, dropout=RECIPE.dropout, batch_first=True, norm_first=True)
    for layer in (*body.encoder.layers, *body.decoder.layers):
        layer.dropout.p = layer.self_attn.dropout = getattr(layer, "multihead_attn", layer.self_attn).dropout = 0
    embedding = nn.Embedding(CONFIG.vocab_size, CONFIG.width)
    nn.init.normal_(embedding.weight, std=CONFIG.width**-0.5)

    def loss(source, target):
        masks = dict.fromkeys(("src_key_padding_mask", "memory_key_padding_mask"), source == PADDING)
        causal = body.generate_square_subsequent_mask(target.shape[1] - 1)
        states = body(embedding(source.clamp(0)), embedding(target[:, :-1].clamp(0)), tgt_mask=causal, **masks)
        logits, labels = (states @ embedding.weight.T).flatten(0, 1), target[:, 1:].flatten()
        return nn.functional.cross_entropy(logits, labels, ignore_index=PADDING, label_smoothing=0.1)

    return loop(corpus, loss, [*body.parameters(), embedding.weight])


def joeynmt_loop(corpus):
    """Its network and its loss, without its data loader."""
    from joeynmt.model import build_model
    from joeynmt.vocabulary import Vocabulary

    specials = SimpleNamespace(lang_tags=[], sep_token=None)
    for id_, name in enumerate(("unk", "pad", "bos", "eos")):
        vars(specials).update({f"{name}_token": f"<{name}>", f"{name}_id": id_})
    words = Vocabulary(list(map(str, range(CONFIG.vocab_size))), specials)
    side = {"type": "transformer", "num_layers": CONFIG.encoder_layers, "num_heads": CONFIG.heads, "layer_norm": "pre"}
    side |= {"hidden_size": CONFIG.width, "ff_size": CONFIG.feed_forward_width, "dropout": RECIPE.dropout}
    side["embeddings"] = {"embedding_dim": CONFIG.width, "scale": True}
    model = build_model({"encoder": side, "decoder": side, "tied_embeddings": True, "tied_softmax": True}, words, words)
    model.loss_function = ("crossentropy", 0.1)

    def loss(source, target):
        source, target = (torch.where(ids == PADDING, words.pad_index, ids + 4) for ids in (source, target))
        masks = {"src_mask": (source != words.pad_index)[:, None], "trg_mask": (target != words.pad_index)[:, None, 1:]}
        return model("loss", src=source, src_length=None, trg_input=target[:, :-1], trg=target[:, 1:], **masks)[0]

    return loop(corpus, loss, list(model.parameters()))


def loop(corpus, loss, parameters):
    optimizer = torch.optim.Adam(parameters, fused=True)

    def update(batch):
        loss(*(torch.from_numpy(side.padded(batch)) for side in (corpus.sources, corpus.targets))).backward()
        nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()

    return update


def main(prefix: Path, source: str = "en", target: str = "de", rounds: int = 5):
    pairs = list(read_pairs(prefix, source, target))
    tokenizer = learn_tokenizer(chain.from_iterable(pairs), CONFIG.vocab_size, source, target)
    corpus = Corpus.encode("train", iter(pairs), tokenizer, tokenizer.prompt(source, target), CONFIG.max_length)
    trainer = Trainer(Transformer(CONFIG, PooledDropout(RECIPE.dropout)), 1, RECIPE, True, Team(torch.device("cpu")))
    loops = {"dragoman": lambda batch: trainer.update(corpus, [batch], 0.01), "nn.Transformer": plain_loop(corpus)}
    if find_spec("joeynmt"):
        loops["JoeyNMT"] = joeynmt_loop(corpus)
    batches, speeds = corpus.batches(RECIPE.batch_tokens, np.random.default_rng(0)), {name: [] for name in loops}
    for share in (batches[number::rounds][:12] for number in range(rounds)):
        for name, update in loops.items():
            started = time.perf_counter()
            for batch in share:
                update(batch)
            tokens = (corpus.targets.lengths[np.concatenate(share)] - 1).sum()
            speeds[name].append(tokens / (time.perf_counter() - started))
    for name, found in speeds.items():
        print(f"{name}: {median(found):,.0f} target tokens/s")


if __name__ == "__main__":
    typer.run(main)
