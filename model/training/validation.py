"""Measures a network on held-out pairs."""

from typing import NamedTuple

import numpy as np
import torch
from sacrebleu import BLEU
from torch import Tensor

from dragoman.model.network import Transformer
from dragoman.model.training.corpus import PADDING, Corpus
from dragoman.model.training.objective import Objective
from dragoman.tokenizer import Tokenizer

BATCH_TOKENS = 1500
BLEU_SENTENCES = 200
"""The network has no cache, so only a sample is translated."""


class Validation(NamedTuple):
    loss: float
    """Negative log-likelihood a token, over the whole set."""
    bleu: float


@torch.no_grad()
def validate(network: Transformer, corpus: Corpus, tokenizer: Tokenizer, prompt_length: int) -> Validation:
    network.eval()
    objective, surprise = Objective(network, prompt_length, label_smoothing=0), 0.0
    stride = max(len(corpus) // BLEU_SENTENCES, 1)
    translations, references = [], []
    for batch in corpus.batches(BATCH_TOKENS, np.random.default_rng(0)):
        source, target = (
            torch.from_numpy(side.padded(batch)).to(network.output_weight.device)
            for side in (corpus.sources, corpus.targets)
        )
        surprise += float(objective(source, target)[1])
        source, target = source[::stride], target[::stride]
        found = translate_greedily(network, source, target[:, :prompt_length], tokenizer.vocabulary.end_id)
        translations += [tokenizer.decode(ids) for ids in found]
        references += [tokenizer.decode(row[row != PADDING].tolist()) for row in target]
    network.train()
    bleu = BLEU(force=True).corpus_score(translations, [references]).score
    return Validation(surprise / (corpus.targets.lengths - prompt_length).sum(), bleu)


def translate_greedily(network: Transformer, source: Tensor, prompt: Tensor, end_id: int) -> list[list[int]]:
    mask, written = source != PADDING, prompt
    memory = network.encode(source.clamp(min=0), mask)
    ended = torch.zeros(len(source), dtype=torch.bool, device=source.device)
    while not ended.all() and written.shape[1] < min(2 * source.shape[1] + 5, network.config.max_length):
        best = torch.full_like(written[:, 0], end_id)
        best[~ended] = network.logits(network.decode(written[~ended], memory[~ended], mask[~ended])[:, -1]).argmax(-1)
        written, ended = torch.cat([written, best[:, None]], dim=1), best == end_id
    return written.tolist()
