"""A whole run: from text files to a checkpoint that `dragoman serve` loads."""

import ctypes
import logging
import math
import platform
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from dragoman import languages
from dragoman.errors import SetupError
from dragoman.model import hub
from dragoman.model.checkpoint import CONFIG, Checkpoint
from dragoman.model.config import ModelConfig
from dragoman.model.families import load_checkpoint
from dragoman.model.network import Transformer
from dragoman.model.training import lora
from dragoman.model.training.corpus import Corpus, Ints, read_pairs
from dragoman.model.training.dropout import PooledDropout
from dragoman.model.training.settings import Settings
from dragoman.model.training.state import STATE, State
from dragoman.model.training.team import Team, join_team
from dragoman.model.training.trainer import Trainer
from dragoman.model.training.validation import validate
from dragoman.model.training.vocabulary import learn_tokenizer
from dragoman.tokenizer import Tokenizer

log = logging.getLogger(__name__)

LOGS = "logs"
AVERAGED = 3
"""The weights at this many last validations are averaged, and the mean is kept if it is better."""
SAVE_SECONDS = 300


def train(settings: Settings, folder: Path, device: str, threads: int | None = None) -> None:
    """Starts a run in `folder`, or resumes the one that is there."""
    _keep_freed_memory()
    torch.set_num_threads(threads or torch.get_num_threads())
    with join_team(device) as team:
        if not team.leads:
            logging.getLogger("dragoman").setLevel(logging.ERROR)
        elif folder.exists() and any(folder.iterdir()) and not (folder / LOGS).exists():
            raise SetupError(f"{folder} already holds other files. Choose a new or empty folder.")
        Run(settings, folder, team).finish()


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and every step would pay to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


class Run:
    def __init__(self, settings: Settings, folder: Path, team: Team) -> None:
        self._settings, self._folder, self._team = settings, folder, team
        started = time.monotonic()
        held_out = list(self._pairs(settings.valid))
        self._dropout = PooledDropout(settings.recipe.dropout)
        network, self._tokenizer = self._start()
        vocabulary = self._tokenizer.vocabulary
        pair = languages.require_pair(settings.source, settings.target, vocabulary.sources, vocabulary.targets)
        prompt = self._tokenizer.prompt(*pair)
        self._prompt_length, how = len(prompt.decoder), (self._tokenizer, prompt, network.config.max_length)
        self._valid = Corpus.encode(str(settings.valid), iter(held_out), *how)
        self._train = Corpus.encode(str(settings.train), self._pairs(settings.train), *how, dict(held_out))
        self._trainer = Trainer(network, self._prompt_length, settings.recipe, settings.mixed_precision, team)

        data = (team.size, self._train.sources.fingerprint, self._train.targets.fingerprint)
        identity = f"{settings.model_dump_json(exclude={'train', 'valid'})} {data}"
        self._state = state = team.from_leader(lambda: State.load(folder, identity))
        if state.step:
            log.info("Resuming after step %d", state.step)
            self._trainer.restore(state.parts)
        self._origin = time.monotonic() - state.seconds if state.step else started
        self._board = SummaryWriter(folder / LOGS, purge_step=state.step + 1) if team.leads else None

    def finish(self) -> None:
        settings, state, team = self._settings, self._state, self._team
        batches, saved = self._batches(), time.monotonic()
        progress = team.from_leader(self._progress)
        layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1.0, initial=progress, bar_format=layout, disable=None if team.leads else True) as bar:
            while state.validations < settings.validations:
                state.step, started = state.step + 1, time.monotonic()
                torch.manual_seed(hash((settings.seed, state.step, team.rank)))  # So no generator's state is saved.
                share = list(islice(batches, settings.recipe.accumulate * team.size))
                loss, tokens = self._trainer.update(self._train, share, progress)
                if not math.isfinite(loss):
                    raise SetupError(f"The loss became {loss} at step {state.step}. Lower --learning-rate.")
                speed, progress = tokens / (time.monotonic() - started), team.from_leader(self._progress)
                self._note("train", loss=loss, tokens_a_second=speed, rate=self._trainer.learning_rate(progress))
                bar.set_postfix_str(f"step {state.step}, loss {loss:.2f}, {speed:,.0f} tokens/s", refresh=False)
                bar.update(progress - bar.n)

                due = int(progress * settings.validations + 1e-9)
                is_due, state.validations = due > state.validations, due
                if team.leads and (is_due or time.monotonic() - saved > SAVE_SECONDS):
                    if is_due:
                        self._validate()
                    state.seconds, state.parts = time.monotonic() - self._origin, self._trainer.parts()
                    state.save(self._folder)
                    saved = time.monotonic()
        if self._board:
            self._board.close()
        log.info("Done. The best model (validation loss %.3f) is in %s", state.best_loss, self._folder)

    def _pairs(self, prefix: Path) -> Iterator[tuple[str, str]]:
        return read_pairs(prefix, self._settings.source, self._settings.target)

    def _start(self) -> tuple[Transformer, Tokenizer]:
        settings, dropout = self._settings, self._dropout
        torch.manual_seed(settings.seed)
        if isinstance(settings.start, ModelConfig):
            size = settings.start.vocab_size
            tokenizer = self._team.from_leader(lambda: self._new_tokenizer(size))
            config = settings.start.model_copy(update={"vocab_size": len(tokenizer.vocabulary.pieces)})
            return Transformer(config, dropout), tokenizer
        checkpoint = load_checkpoint(hub.locate(settings.start))
        network = Transformer.from_checkpoint(checkpoint, dropout)
        if settings.lora_rank:
            lora.adapt(network, settings.lora_rank)
        return network, checkpoint.tokenizer

    def _new_tokenizer(self, size: int) -> Tokenizer:
        settings = self._settings
        if (self._folder / STATE).exists() and (self._folder / CONFIG).exists():
            return Tokenizer.load(self._folder)
        for _ in self._pairs(settings.train):  # SentencePiece would bury the message of a faulty file.
            pass
        return learn_tokenizer(chain.from_iterable(self._pairs(settings.train)), size, settings.source, settings.target)

    def _batches(self) -> Iterator[Ints]:
        state = self._state
        while True:
            self._dropout.set_rate(self._settings.recipe.dropout_in(state.epoch))
            random = np.random.default_rng([self._settings.seed, state.epoch])
            for batch in self._train.batches(self._settings.recipe.batch_tokens, random)[state.batches_done :]:
                state.batches_done += 1
                yield batch
            state.epoch, state.batches_done = state.epoch + 1, 0

    def _progress(self) -> float:
        if self._settings.minutes:
            return min((time.monotonic() - self._origin) / (60 * self._settings.minutes), 1)
        return self._state.step / self._settings.recipe.steps

    def _validate(self) -> None:
        state, latest = self._state, self._trainer.weights()
        state.recent = [*state.recent, latest][-AVERAGED:]
        self._keep_if_best("valid")
        if state.validations == self._settings.validations and len(state.recent) > 1:
            mean = {name: torch.stack([weights[name] for weights in state.recent]).mean(dim=0) for name in latest}
            self._trainer.set_weights(mean)
            self._keep_if_best("averaged")

    def _keep_if_best(self, label: str) -> None:
        state, network = self._state, self._trainer.network
        with self._trainer.autocast():
            loss, bleu = validate(network, self._valid, self._tokenizer, self._prompt_length)
        self._note(label, loss=loss, bleu=bleu)
        log.info("Step %d, epoch %d: %s loss %.3f, BLEU %.1f", state.step, state.epoch + 1, label, loss, bleu)
        if loss < state.best_loss:
            state.best_loss, weights = float(loss), lora.merged_weights(network)
            Checkpoint(network.config, self._tokenizer, lambda name: weights[name].cpu().numpy()).save(self._folder)

    def _note(self, group: str, **figures: float) -> None:
        if self._board:
            for name, figure in figures.items():
                self._board.add_scalar(f"{group}/{name}", figure, self._state.step)
