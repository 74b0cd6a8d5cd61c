"""dragoman evaluate"""

from pathlib import Path
from typing import Annotated

from typer import Option

from dragoman.cli import options
from dragoman.cli.translate import translate_lines
from dragoman.errors import InvalidInputError
from dragoman.files import read_parallel


def evaluate(
    text_file: Path,
    reference_file: Path,
    target: options.Target = None,
    source: options.Source = None,
    model: options.Models = None,
    beam_size: options.BeamSize = 4,
    format_: options.Format = "text",
    lowercase: Annotated[bool, Option("--lowercase", help="Ignore letter case.")] = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Translate a file, and report BLEU and chrF against a reference."""
    from sacrebleu import BLEU, CHRF

    if not (pairs := list(read_parallel(text_file, reference_file))):
        raise InvalidInputError(f"{text_file} is empty.")
    texts, references = zip(*pairs, strict=True)
    with options.open_translator(model, device, precision, threads, cache_dir) as translator:
        settings = {"source": source, "target": target, "format": format_, "beam_size": beam_size}
        results = [result for batch in translate_lines(translator, texts, settings, len(texts)) for result in batch]
    # sacrebleu's own choices for Japanese and Korean need further packages.
    tokenizer = {"zh": "zh", "ja": "char", "ko": "char"}.get(results[0]["target"].partition("-")[0], "13a")
    for metric in (BLEU(lowercase=lowercase, tokenize=tokenizer), CHRF(lowercase=lowercase)):
        found = metric.corpus_score([result["text"] for result in results], [references])
        print(f"{found.name} {found.score:.2f} {metric.get_signature()}")
