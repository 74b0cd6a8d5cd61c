"""dragoman train"""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from dragoman.cli import options
from dragoman.errors import InvalidInputError, SetupError


def train(
    train: Annotated[Path, Option(metavar="PREFIX", help="Reads PREFIX.SOURCE and PREFIX.TARGET, or their .gz.")],
    valid: Annotated[Path, Option(metavar="PREFIX")],
    source: Annotated[str, Option()],
    target: Annotated[str, Option()],
    out: Annotated[Path, Option(help="Gets the best model. The same command resumes a run that is there.")],
    preset: Annotated[Literal["tiny", "base", "big"] | None, Option(help="[default: base]")] = None,
    from_: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune this model.")] = None,
    lora: Annotated[bool, Option("--lora", help="Train only low-rank corrections.")] = False,
    lora_rank: Annotated[int, Option(min=1)] = 16,
    minutes: Annotated[float | None, Option(min=0.001, help="Fit the schedule to this time.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Or to this many updates.")] = None,
    learning_rate: Annotated[float | None, Option(min=1e-9, help="The peak.")] = None,
    batch_tokens: Annotated[int | None, Option(min=1, help="For one process and one pass.")] = None,
    accumulate: Annotated[int | None, Option(min=1, help="Passes for each update.")] = None,
    dropout: Annotated[float | None, Option(min=0, max=0.9)] = None,
    label_smoothing: Annotated[float | None, Option(min=0, max=0.9)] = None,
    vocab_size: Annotated[int | None, Option(min=32)] = None,
    positions: Annotated[Literal["sinusoidal", "learned"] | None, Option()] = None,
    norm: Annotated[Literal["before", "after"] | None, Option()] = None,
    validations: Annotated[int, Option(min=1, help="Spread evenly over the run.")] = 10,
    precision: Annotated[Literal["auto", "fp32"], Option(help="auto is mixed where that is quicker.")] = "auto",
    seed: int = 1,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Train a model on parallel text, or fine-tune one."""
    if not (find_spec("torch") and find_spec("tensorboard")):
        raise SetupError("Training needs PyTorch and TensorBoard. Install dragoman with its `train` extra.")
    from dragoman.model.training import run
    from dragoman.model.training.settings import MODELS, RECIPES, Settings

    shape = _given(vocab_size=vocab_size, positions=positions, norm_first=norm and norm == "before")
    if (from_ and (preset or shape)) or (lora and not from_) or (minutes and steps):
        raise InvalidInputError(
            "--from takes no --preset, --vocab-size, --positions or --norm; --lora needs --from; "
            "and --minutes and --steps exclude each other."
        )
    recipe = RECIPES[("lora" if lora else "fine-tune") if from_ else preset or "base"]
    changes = _given(steps=steps, learning_rate=learning_rate, batch_tokens=batch_tokens, accumulate=accumulate)
    settings = Settings(
        train=train,
        valid=valid,
        source=source,
        target=target,
        start=from_ or MODELS[preset or "base"].model_copy(update=shape),
        recipe=recipe.model_copy(
            update=changes | _given(dropout=dropout, late_dropout=dropout, label_smoothing=label_smoothing)
        ),
        lora_rank=lora_rank if lora else None,
        minutes=minutes,
        validations=validations,
        mixed_precision=precision == "auto",
        seed=seed,
    )
    run.train(settings, out, device, threads)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
