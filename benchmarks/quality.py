"""What int8, the search and the text layer do to the output. docs/performance.md names the public data."""

import json
import random
import re
from pathlib import Path
from statistics import mean

import sacrebleu
import typer

from dragoman import DEFAULT_MODEL, Translator
from dragoman.files import read_lines, read_parallel

app = typer.Typer()
TAG = re.compile(r"<[^>]*>")


def translate(translator, texts, target, **options):
    return translator.translate(list(texts), target, **options)["translations"]


def texts_of(results):
    return [result["text"] for result in results]


def bleu(texts, references):
    return sacrebleu.corpus_bleu(list(texts), [list(references)]).score


def describe_gaps(gaps):
    return f"{mean(gaps):.3f} apart, within 0.05 for {mean(gap < 0.05 for gap in gaps):.1%}"


def sample(text, reference, count):
    """Spread evenly over the files."""
    pairs = list(read_parallel(text, reference))
    return zip(*pairs[:: max(len(pairs) // count, 1)][:count], strict=True)


@app.command()
def precision(text: Path, reference: Path, target: str, count: int = 1000, beam: int = 1, model: str = DEFAULT_MODEL):
    """int8 against fp32, and the `text` format against `raw`."""
    texts, references = sample(text, reference, count)
    with Translator(model, precision="fp32") as exact:
        wanted = texts_of(translate(exact, texts, target, format="raw", beam_size=beam))
    with Translator(model, precision="int8") as quick:
        raw = translate(quick, texts, target, format="raw", beam_size=beam)
        checked = translate(quick, texts, target, beam_size=beam)
        rescored = quick.score(texts, texts_of(raw), target)["scores"]
    same = mean(one == other for one, other in zip(wanted, texts_of(raw), strict=True))
    figures = [bleu(found, references) for found in (wanted, texts_of(raw), texts_of(checked))]
    print("BLEU: fp32 raw {:.2f}, int8 raw {:.2f}, int8 text {:.2f}".format(*figures))
    print(f"Same as fp32: {same:.1%}. Warned of: {mean(bool(result['warnings']) for result in checked):.1%}")
    gaps = [abs(a["score"] - b["score"]) for a, b in zip(raw, rescored, strict=True) if not a["warnings"]]
    print("`score` against /score:", describe_gaps(gaps))


@app.command()
def screening(text: Path, target: str, count: int = 1000, beam: int = 1, model: str = DEFAULT_MODEL):
    """`score` against the whole output layer's score for the same tokens, where /score would tokenize the text anew."""
    from dragoman.server.engine.cpu import CpuBackend
    from dragoman.server.engine.jobs import Score, Translate
    from tests.support.engine import decode, score

    with Translator(model, device="cpu") as translator:
        (bundle,), (leg,) = translator.bundles.values(), translator.router.route("en", target).legs
    backend, tokenizer = CpuBackend(bundle, 1, lambda: True), bundle.tokenizer
    prompt, end_id = tokenizer.prompt(leg.source, leg.target), tokenizer.vocabulary.end_id
    texts, _ = sample(text, text, count)
    jobs = [Translate([*prompt.encoder, *tokenizer.source.encode(t), end_id], prompt.decoder, 256, beam) for t in texts]
    gaps = []
    for job, (best, *_) in zip(jobs, decode(backend, jobs), strict=True):
        (whole,) = score(backend, [Score(job.source, [*job.prompt, *best.tokens])])
        gaps.append(abs(best.log_prob - whole[-len(best.tokens) :].sum().item()) / len(best.tokens))
    print(describe_gaps(gaps))


@app.command()
def pruning(text: Path, reference: Path, target: str, count: int = 500, model: str = DEFAULT_MODEL):
    """Beam 4 as it is served, against the same with no hypothesis dropped, which `alternatives` brings about."""
    texts, references = sample(text, reference, count)
    with Translator(model) as translator:
        for label, alternatives in (("Pruned", 0), ("Whole", 3)):
            found = translate(translator, texts, target, format="raw", alternatives=alternatives)
            print(f"{label}: BLEU {bleu(texts_of(found), references):.2f}, score {mean(r['score'] for r in found):.4f}")


@app.command()
def reference(text: Path, translation: Path, count: int = 300, model: str = DEFAULT_MODEL):
    """fp32 against transformers, and whether /score prefers the right reference to the next line's."""
    import transformers

    texts, references = sample(text, translation, count)
    with Translator(model, precision="fp32") as exact:
        ours = dict(zip(texts, texts_of(translate(exact, texts, "de", format="raw", beam_size=1)), strict=True))
    with Translator(model) as quick:
        right, wrong = (quick.score(texts, r, "de")["scores"] for r in (references, references[1:] + references[:1]))
    print(f"Ranked right: {mean(a['score'] > b['score'] for a, b in zip(right, wrong, strict=True)):.1%}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network, same = transformers.AutoModelForSeq2SeqLM.from_pretrained(model), []
    for first in range(0, len(ours), 32):
        batch = sorted(ours, key=len)[first : first + 32]
        inputs = tokenizer([f"translate English to German: {one}" for one in batch], padding=True, return_tensors="pt")
        output = network.generate(**inputs, num_beams=1, max_new_tokens=256)
        theirs = tokenizer.batch_decode(output, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        same += [ours[one] == other.strip() for one, other in zip(batch, theirs, strict=True)]
    print(f"Same as transformers: {mean(same):.1%}")


@app.command()
def alignment(pairs: Path, gold: Path, model: str = DEFAULT_MODEL):
    """The error rate on tokenized `English ||| French` lines, whose French is forced on the model."""
    from dragoman.server.channel import Channel
    from dragoman.server.text.alignment import link_words, strongest
    from dragoman.server.text.drafts import Draft

    async def align(channel, source, target):
        tokens = channel.tokenizer.target.encode(target)
        attention = await channel.attend(source, Draft(target, None, tokens=tokens))
        attention = attention._replace(target=channel.tokenizer.target.spans(target)[: len(attention.target)])
        links = strongest(link_words(attention, source, target, ()))
        return {(source.count(" ", 0, a[0]) + 1, target.count(" ", 0, b[0]) + 1) for a, b, _ in links}

    hits = total = 0
    with Translator(model) as translator, translator.engine.admission.admit(0) as caller:
        (leg,) = translator.router.route("en", "fr").legs
        channel = Channel(translator.engine, caller, translator.bundles[leg.model], leg, is_urgent=False)
        for line, marks in read_parallel(pairs, gold):
            found = translator.submit(align(channel, *(side.strip() for side in line.split("|||")))).result()
            sure, possible = (
                {(int(i), int(j)) for i, j in re.findall(rf"(\d+){m}(\d+)", marks)} for m in ("-", "[-p]")
            )
            hits, total = hits + len(found & sure) + len(found & possible), total + len(found) + len(sure)
    print(f"Alignment error rate: {100 * (1 - hits / total):.1f}")


@app.command()
def markup(text: Path, reference: Path, target: str, count: int = 400, model: str = DEFAULT_MODEL):
    """Lines with XLIFF's inline tags."""
    pairs = [pair for pair in read_parallel(text, reference) if TAG.search(pair[0])]
    texts, references = zip(*random.Random(0).sample(pairs, min(count, len(pairs))), strict=True)

    def bare(line):
        return " ".join(TAG.sub("", re.sub(r"<x [^>]*>", " ", line)).split())

    def elements(line):
        return {id_: bare(inside) for id_, inside in re.findall(r'(?=<g id="(\d+)">((?:(?!</?g).)*)</g>)', line)}

    with Translator(model) as translator:
        tagged = texts_of(translate(translator, texts, target, format="xml"))
        plain = texts_of(translate(translator, map(bare, texts), target))
    kept = mean(sorted(TAG.findall(a)) == sorted(TAG.findall(b)) for a, b in zip(texts, tagged, strict=True))
    placed = [
        elements(found).get(id_) == words
        for found, wanted in zip(tagged, references, strict=True)
        for id_, words in elements(wanted).items()
        if words and re.search(rf"(?<!\w){re.escape(words)}(?!\w)", bare(found))
    ]
    print(f"All tags kept: {kept:.1%}. Around the reference's words: {mean(placed):.1%} of {len(placed)}")
    print(
        "BLEU: {:.2f} with tags, {:.2f} plain".format(
            *(bleu(map(bare, t), map(bare, references)) for t in (tagged, plain))
        )
    )


@app.command()
def terms(cases: Path, model: str = DEFAULT_MODEL):
    """JSON lines with `source`, `reference` and `terms`."""
    from dragoman.server.schemas import TranslateRequest

    rows = list(map(json.loads, read_lines(cases)))
    with Translator(model) as translator:
        requests = (TranslateRequest(text=row["source"], target="de", glossary=dict(row["terms"])) for row in rows)
        calls = [translator.submit(translator.translate_async(request)) for request in requests]
        guided = [call.result()["translations"][0]["text"] for call in calls]
        free = texts_of(translate(translator, (row["source"] for row in rows), "de"))
    for label, found in (("With the glossary", guided), ("Without", free)):
        used = mean(t.lower() in text.lower() for row, text in zip(rows, found, strict=True) for _, t in row["terms"])
        print(f"{label}: {used:.1%} of terms used, BLEU {bleu(found, (row['reference'] for row in rows)):.2f}")


@app.command()
def detection(files: list[Path]):
    """Each file's ending names its language. Short text is a line's first three words."""
    from dragoman.server.text.detection import choose, detect

    served = [file.suffix[1:] for file in files]
    for file, language in zip(files, served, strict=True):
        lines = list(read_lines(file))[:1000]
        for label, texts in (("three words", [" ".join(line.split()[:3]) for line in lines]), ("a sentence", lines)):
            among_all = mean([guess.language for guess in detect(text)[:1]] == [language] for text in texts)
            among_served = mean(choose(text, served).language == language for text in texts)
            others = [other for other in served if other != language]
            refused = mean(choose(text, others).language not in others for text in texts)
            print(f"{language}, {label}: {among_all:.1%} of all, {among_served:.1%} of these, {refused:.1%} refused")


if __name__ == "__main__":
    app()
