"""dragoman translate"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dragoman.cli import lines, options
from dragoman.errors import InvalidInputError
from dragoman.files import STANDARD_STREAM, open_text, read_lines

if TYPE_CHECKING:
    from dragoman import Translator

log = logging.getLogger(__name__)


def translate(
    file: Annotated[Path, Argument(help="UTF-8 text, or - for standard input.")] = STANDARD_STREAM,
    target: options.Target = None,
    source: options.Source = None,
    model: options.Models = None,
    beam_size: options.BeamSize = 4,
    format_: options.Format = "text",
    glossary: Annotated[Path | None, Option(help="A TSV or CSV file of terms.")] = None,
    alternatives: Annotated[int, Option(min=0, max=15, help="Add other translations to --jsonl.")] = 0,
    alignment: Annotated[bool, Option("--alignment", help="Add word alignment to --jsonl.")] = False,
    output: options.Output = None,
    resume: options.Resume = False,
    jsonl: options.Jsonl = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Translate a file line for line, or an HTML or XML document whole."""
    is_document = format_ in ("html", "xml")
    if (alternatives or alignment) and not jsonl:
        raise InvalidInputError("--alternatives and --alignment need --jsonl.")
    if resume and is_document:
        raise InvalidInputError("--resume counts lines, and a document is translated whole. Leave it out.")
    total = lines.count_lines(file)
    with options.open_translator(model, device, precision, threads, cache_dir) as translator:
        settings: dict[str, Any] = {"source": source, "target": target, "format": format_, "beam_size": beam_size}
        settings |= {"alternatives": alternatives, "alignment": alignment}
        if glossary:
            settings["glossary"] = _read_glossary(glossary, translator, source, target)
        translator.translate([], **settings)  # Any refusal comes before the output is opened.
        with lines.open_output(output, resume, [file]) as (stream, done):
            if is_document:
                with open_text(file) as document:
                    batches = translate_lines(translator, [document.read()], settings, total=None)
            else:
                batches = translate_lines(translator, read_lines(file), settings, total, done)
            for results in batches:
                texts = (json.dumps(result, ensure_ascii=False) if jsonl else result["text"] for result in results)
                stream.writelines(text if is_document and not jsonl else f"{text}\n" for text in texts)
                stream.flush()


def translate_lines(
    translator: "Translator", texts: Iterable[str], settings: dict[str, Any], total: int | None, done: int = 0
) -> Iterator[Sequence[lines.Result]]:
    from dragoman.server.schemas import TranslateRequest, validate

    request = validate(TranslateRequest, text=[], **settings)

    async def run(batch: list[str]) -> Sequence[lines.Result]:
        return (await translator.translate_async(request.model_copy(update={"text": batch})))["translations"]

    return lines.process(texts, run, translator, total, done)


def _read_glossary(path: Path, translator: "Translator", source: str | None, target: str | None) -> dict[str, str]:
    from dragoman.server.text.glossary import Glossary
    from dragoman.server.text.glossary_file import read_glossary

    route, _ = translator.router.routing(source, target)(str)
    entries = read_glossary(path, route.source, route.target)
    Glossary(entries)  # A dict would hide two entries for one term.
    if not entries:
        log.warning("%s has no entry for %s to %s", path, route.source, route.target)
    return dict(entries)
