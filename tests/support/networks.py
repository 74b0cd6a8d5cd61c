"""dragoman's own network with seeded weights, as a reference for the graphs."""

import random

import torch

from dragoman.model.checkpoint import Checkpoint
from dragoman.model.config import ModelConfig
from dragoman.model.network import Transformer
from dragoman.model.training.vocabulary import END_ID, START_ID, learn_tokenizer
from dragoman.server.engine.jobs import Translate
from tests.support import models

T5 = {"norm": "rms", "norm_first": True, "positions": "relative", "biases": False, "scale_attention": False}
VARIANTS = {
    "2017": {},
    "t5": T5,
    "gated": T5 | {"gated": True, "activation": "gelu_tanh", "tied_output": False},
    "learned": {"positions": "learned", "norm_first": True, "activation": "gelu", "output_bias": True},
}


def draw_checkpoint(variant, max_length=32, adjust=lambda weights: None):
    tokenizer = learn_tokenizer(models.made_up_sentences(200), 80, "en", "de")
    sizes = {"encoder_layers": 2, "decoder_layers": 2, "width": 32, "heads": 4, "head_size": 16}
    config = ModelConfig(vocab_size=80, feed_forward_width=64, max_length=max_length, **sizes, **VARIANTS[variant])
    weights = models.seeded(Transformer, config).state_dict()
    for name, tensor in weights.items():  # So that the output depends on the source, and often ends.
        tensor *= 3 if ".out.weight" in name or ".down.weight" in name else 1
    weights.get("output.weight", weights["embedding.weight"])[END_ID] *= 2
    adjust(weights)
    return Checkpoint(config, tokenizer, lambda name: weights[name].numpy())


def draw_jobs(count, longest=30):
    draw = random.Random(0)
    sources = ([*draw.choices(range(3, 80), k=draw.randint(0, longest)), END_ID] for _ in range(count))
    prompts, beams = [(START_ID,), (START_ID, 7)], [1, 1, 2, 4, 16]
    return [Translate(source, draw.choice(prompts), draw.randint(1, longest), draw.choice(beams)) for source in sources]


@torch.no_grad()
def log_probs(network, source, target, banned=()):
    logits = network(torch.tensor([source]), torch.ones(1, len(source), dtype=bool), torch.tensor([target[:-1]]))[0]
    logits[:, banned] = -torch.inf
    return logits.log_softmax(-1)
