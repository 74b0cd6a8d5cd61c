"""One update of the weights."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dragoman.model.network import Transformer
from dragoman.model.training.corpus import Corpus, Ints
from dragoman.model.training.muon import Muon
from dragoman.model.training.objective import Objective
from dragoman.model.training.settings import Recipe
from dragoman.model.training.state import Weights
from dragoman.model.training.team import Team


class Trainer:
    def __init__(self, network: Transformer, prompt_length: int, recipe: Recipe, mixed: bool, team: Team) -> None:
        self.network, self._recipe, self._team = network.to(team.device).train(), recipe, team
        self._prompt_length = prompt_length
        self._trained = {name: tensor for name, tensor in network.named_parameters() if tensor.requires_grad}
        self._objective: nn.Module = Objective(network, prompt_length, recipe.label_smoothing)
        if team.size > 1:
            self._objective = DistributedDataParallel(self._objective, broadcast_buffers=False)
        self._optimizers = _optimizers(self._trained, recipe)
        self._low_precision = _low_precision(team.device, network) if mixed else None
        self._scaler = torch.amp.GradScaler(team.device.type, enabled=self._low_precision == torch.float16)

    def update(self, corpus: Corpus, batches: Sequence[Ints], progress: float) -> tuple[float, int]:
        """Learns from this process's share of the batches. Returns its loss a token, and the whole team's tokens."""
        team = self._team
        targets = [corpus.targets.padded(batch) for batch in batches]
        counts = [int((target[:, self._prompt_length :] >= 0).sum()) for target in targets]
        share, surprise = range(team.rank, len(batches), team.size), torch.zeros((), device=team.device)
        for index in share:
            pair = (
                torch.from_numpy(x).to(team.device) for x in (corpus.sources.padded(batches[index]), targets[index])
            )
            keeps_to_itself = isinstance(self._objective, DistributedDataParallel) and index != share[-1]
            with self._objective.no_sync() if keeps_to_itself else nullcontext():  # type: ignore[operator]
                with self.autocast():
                    loss, batch_surprise = self._objective(*pair)
                self._scaler.scale(loss * team.size / sum(counts)).backward()  # DDP averages over processes.
            surprise += batch_surprise
        self._descend(self.learning_rate(progress))
        return float(surprise) / sum(counts[team.rank :: team.size]), sum(counts)

    def _descend(self, rate: float) -> None:
        for optimizer in self._optimizers.values():
            self._scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self._trained.values(), self._recipe.clip_norm, foreach=True)
        for optimizer in self._optimizers.values():
            for group in optimizer.param_groups:
                group["lr"] = rate
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def learning_rate(self, progress: float) -> float:
        recipe = self._recipe
        return recipe.learning_rate * max(min(progress / recipe.warm_up, (1 - progress) / (1 - recipe.warm_up)), 1e-3)

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._team.device.type, self._low_precision, enabled=self._low_precision is not None)

    def weights(self) -> Weights:
        """A copy of those that are trained."""
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._trained.items()}

    def set_weights(self, weights: Weights) -> None:
        self.network.load_state_dict(weights, strict=False)

    def parts(self) -> dict[str, Any]:
        optimizers = {name: optimizer.state_dict() for name, optimizer in self._optimizers.items()}
        return {"weights": self.weights(), "scaler": self._scaler.state_dict(), **optimizers}

    def restore(self, parts: dict[str, Any]) -> None:
        self.set_weights(parts["weights"])
        self._scaler.load_state_dict(parts["scaler"])
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(parts[name])


def _optimizers(trained: Mapping[str, nn.Parameter], recipe: Recipe) -> dict[str, torch.optim.Optimizer]:
    """Adam takes all that Muon does not: embeddings, norms and biases."""
    for_muon, matrices, vectors = [], [], []
    for name, tensor in trained.items():
        if tensor.ndim == 1:
            vectors.append(tensor)
        elif recipe.optimizer == "muon" and ".layers." in name:
            for_muon.append(tensor)
        else:
            matrices.append(tensor)
    groups = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": vectors, "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9, fused=True)
    return {"adam": adam, "muon": Muon(for_muon, recipe.weight_decay)} if for_muon else {"adam": adam}


def _low_precision(device: torch.device, network: Transformer) -> torch.dtype | None:
    """The 16-bit type that this hardware is quicker in, if there is one that the model fits."""
    if device.type == "cpu":
        return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return None if network.config.outgrows_fp16 else torch.float16
