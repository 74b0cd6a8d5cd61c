"""A toy language whose words are English ones backwards, which a tiny model learns in seconds."""

from tests.support import models
from tests.support.process import dragoman

UNSEEN = models.made_up_sentences(20, (2, 4), seed=9, vocabulary=12)
RECIPE = "--preset tiny --steps 300 --batch-tokens 300 --learning-rate 0.001 --dropout 0 --validations 2".split()  # noqa: SIM905


def translate(sentence):
    return " ".join(word[::-1] for word in sentence.lower().rstrip(".").split()) + "."


def write_corpus(folder):
    """Returns the command's arguments for it."""
    for seed, (name, count) in enumerate({"train": 3000, "valid": 30}.items()):
        sentences = models.made_up_sentences(count, (2, 4), seed, vocabulary=12)
        (folder / f"{name}.en").write_text("\n".join(sentences))
        (folder / f"{name}.de").write_text("\n".join(map(translate, sentences)))
    return ["train", "--train", folder / "train", "--valid", folder / "valid", "--source", "en", "--target", "de"]


def train(*arguments):
    done = dragoman(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stderr
