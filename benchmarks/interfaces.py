"""Times every interface on small and large inputs, and the text code on inputs made to be slow."""

import itertools
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import typer

from dragoman import Translator
from dragoman.errors import TooLargeError
from dragoman.files import read_lines
from dragoman.server.channel import SentenceModel
from dragoman.server.text.alignment import Attention
from dragoman.server.text.drafts import Draft
from dragoman.server.text.rendition import Cost
from tests.support.process import Server, dragoman

HOSTILE = {
    "a page": ("html", '<p class="a">The <b>red</b> <a href="/x">lamp</a> is on.</p>\n'),
    "one paragraph of tags": ("html", "<b>a</b> word "),
    "nested tags": ("html", "<b>"),
    "unclosed tags": ("html", "<a b='"),
    "entities": ("xml", "&amp;&x;&"),
    "a line with no spaces": ("text", "abcdefghij"),
    "a line of Chinese": ("text", "今天天气很好"),
    "placeholders": ("text", "{a} b %s "),
    "open braces": ("text", "{a, plural, one {"),
    "dots and slashes": ("text", "a.b/c-d@"),
    "paths": ("text", "/a+"),
    "instructions": ("html", "<?a>"),
    "combining marks": ("text", "\u0301"),
    "flags": ("text", "🇩🇪"),
    "odd spaces": ("text", "a\xa0\u200b"),
    "full stops": ("text", "A. "),
}
app = typer.Typer()


def seconds(run, *arguments, **options):
    started = time.perf_counter()
    run(*arguments, **options)
    return time.perf_counter() - started


@app.command()
def each(text: Path, lines: int = 1000):
    """Seconds, greedy. The commands' figures include their start."""
    news = list(itertools.islice(itertools.cycle(read_lines(text)), lines))
    inputs = {
        "One phrase": ["Good morning"],
        "500 strings of 3 words": [" ".join(line.split()[:3]) for line in news[:500]],
        "20 sentences of 200 tokens": [", and ".join(s.rstrip(".") for s in news[n::20][:7]) for n in range(20)],
        f"{lines // 10} lines": news[::10],
        f"{lines} lines": news,
    }
    print("| Input | HTTP | `Translator` | `translate` | `evaluate` | `score` |\n|---|---|---|---|---|---|")
    with Server() as server, Translator() as translator, tempfile.NamedTemporaryFile() as file:
        for label, texts in inputs.items():
            Path(file.name).write_text("\n".join(texts), "utf-8")
            figures = [
                seconds(server.translate, texts, beam_size=1),
                seconds(translator.translate, texts, "de", beam_size=1),
                seconds(dragoman, "translate", file.name, "-t", "de", "--beam-size", 1, check=True),
                seconds(dragoman, "evaluate", file.name, file.name, "-t", "de", "--beam-size", 1, check=True),
                seconds(dragoman, "score", file.name, file.name, "-t", "de", check=True),
            ]
            print("|", label, *(f"| {figure:.2f}" for figure in figures), "|", flush=True)


@app.command()
def features(text: Path, rounds: int = 3, count: int = 100):
    """What each costs against a plain /translate with default settings, in alternating rounds."""
    lines, glossary = read_lines(text), {f"term{number} x": f"Wort{number}" for number in range(10_000)}
    with Server() as server:
        calls = {
            "plain": lambda texts: server.translate(texts),
            "raw": lambda texts: server.translate(texts, format="raw"),
            "10,000 glossary terms": lambda texts: server.translate(texts, glossary=glossary),
            "stream": lambda texts: server.post("/translate", text=texts, target="de", stream=True),
            "LibreTranslate": lambda texts: server.post("/libretranslate/translate", q=texts, source="en", target="de"),
            "DeepL": lambda texts: server.post("/v2/translate", text=texts, source_lang="EN", target_lang="DE"),
        }
        server.translate("Open the oil can.", alignment=True)
        samples = [list(itertools.islice(lines, count)) for _ in range(rounds)]
        times = [{name: seconds(call, texts) for name, call in calls.items()} for texts in samples]
    for name in list(calls)[1:]:
        print(f"{name}: {median(found[name] / found['plain'] for found in times) - 1:+.1%}")


@app.command()
def sizes(largest: int = 2**20):
    """The text code alone, with a model that copies: seconds for a tenth of `largest` bytes, and for all."""

    async def copy(_, text, retries):
        return [Draft(f"{text} x", Cost())]

    async def attend(_, text, draft):
        return Attention(np.zeros((0, 0), "f"), [], [])

    SentenceModel.translate, SentenceModel.attend = copy, attend
    with Translator() as translator:
        for label, (format_, unit) in HOSTILE.items():
            texts = [unit * (size // len(unit.encode())) for size in (largest // 10, largest)]
            started = time.perf_counter()
            try:
                print(
                    label, *(f"{seconds(translator.translate, t, 'de', format=format_):.2f}" for t in texts), flush=True
                )
            except TooLargeError:
                print(label, f"refused after {time.perf_counter() - started:.2f}", flush=True)


if __name__ == "__main__":
    app()
