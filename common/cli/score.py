"""dragoman score"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Option

from dragoman.cli import lines, options
from dragoman.errors import InvalidInputError
from dragoman.files import read_parallel


def score(
    text_file: Path,
    translation_file: Path,
    target: options.Target = None,
    source: options.Source = None,
    model: options.Models = None,
    tokens: Annotated[bool, Option("--tokens", help="Add each token's log-probability to --jsonl.")] = False,
    output: options.Output = None,
    resume: options.Resume = False,
    jsonl: options.Jsonl = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Write each pair of lines' mean log-probability a token, or an empty line where it has none."""
    from dragoman.server.schemas import ScoreRequest

    if tokens and not jsonl:
        raise InvalidInputError("--tokens needs --jsonl.")
    files = (text_file, translation_file)
    total = sum(1 for _ in read_parallel(*files)) if all(path.is_file() for path in files) else None
    with options.open_translator(model, device, precision, threads, cache_dir) as translator:

        async def run(pairs: list[tuple[str, str]]) -> Sequence[lines.Result]:
            texts, translations = map(list, zip(*pairs, strict=True))
            request = ScoreRequest(text=texts, translation=translations, source=source, target=target, tokens=tokens)
            return (await translator.score_async(request))["scores"]

        translator.score([], [], target, source=source)  # Any refusal comes before the output is opened.
        with lines.open_output(output, resume, files) as (stream, done):
            for results in lines.process(read_parallel(*files), run, translator, total, done):
                for result in results:
                    plain = "" if result["score"] is None else f"{result['score']:.4f}"
                    print(json.dumps(result, ensure_ascii=False) if jsonl else plain, file=stream)
                stream.flush()
