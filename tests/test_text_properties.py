"""The text layer with made-up models: one that copies loses nothing, and no other can break the markup."""

import asyncio
import random
import re
from collections import Counter
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dragoman.model.training.vocabulary import learn_tokenizer
from dragoman.server.text.alignment import Attention
from dragoman.server.text.attempts import translate_sentence
from dragoman.server.text.capitals import find_shouting
from dragoman.server.text.checks import Fault
from dragoman.server.text.document import Document
from dragoman.server.text.drafts import Draft
from dragoman.server.text.glossary import Glossary
from dragoman.server.text.markup import TagRules
from dragoman.server.text.output import Writer
from dragoman.server.text.rendition import Cost


@cache
def ascii_tokenizer():
    return learn_tokenizer([" ".join(map(chr, range(33, 127)))] * 20, 150, "en", "de")


class MadeUpModel:
    target_language, alternatives = "de", 0

    def __init__(self, rewrite, seed=0, is_led=False):
        self.tokenizer, self._rewrite, self._random = ascii_tokenizer(), rewrite, random.Random(seed)
        self.is_led = is_led

    def with_lead(self):
        return MadeUpModel(self._rewrite, self._random.random(), is_led=True)

    def fits(self, text):
        return len(text) < 150

    async def translate(self, text, retries):
        return [Draft(self._rewrite(text, self._random), Cost(1, 1, -1))]

    async def judge(self, text, beginning):
        return -self._random.random()

    async def score_blind(self, draft):
        return self._random.choice([-1, -9, -9])  # A third of its drafts seem invented.

    async def attend(self, text, draft):
        read, written = ([word.span() for word in re.finditer(r"\S+", side)] for side in (text, draft.text))
        weights = np.random.default_rng(self._random.randrange(99)).random((len(written), len(read))) ** 6
        return Attention(weights.astype(np.float32), read, written)


def copy(text, _):
    return text


def mangle(text, draw):
    """Drops, repeats, shuffles and invents words."""
    words = [word for word in text.split() for _ in range(draw.choice([0, 1, 1, 1, 1, 1, 2]))]
    words += draw.sample(["neu", "<", "&", '"', "]]>", "\uffff", "'"], draw.randint(0, 2))
    return " ".join(draw.sample(words, len(words)))


def translate(text, format_, *models, glossary=None):
    async def run():
        return [
            (await translate_sentence(passage.text, spans, models, glossary, aligned=True))[0]
            for passage, spans in document.sentences
        ]

    document = Document.read(text, format_, ("en", "de"), TagRules())
    writer = Writer(document, asyncio.run(run()))
    whole = writer.write((0, len(text)))
    ends = [0, *(end for _, end in document.instalments())]
    assert "".join(writer.write(span).text for span in zip(ends, ends[1:], strict=False)) == whole.text  # noqa: RUF007
    for (start, end), (first, last), _ in whole.links:
        assert 0 <= start < end <= len(text)
        assert 0 <= first <= last <= len(whole.text)
    return whole.text


SPANS = ["{name}", "{{a.b}}", "${HOME}", "%1$s", "https://a.example/b?c=1", "me@b.example", "`ls -l`", "🎉", "東京"]
WORDS = ["the", "red", "house", "is", "small", "Today", "DANGER AHEAD", "naïve", "Łódź", "42", "end.", "so,", "why?"]
SPACES = [" ", " ", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\u200b", ""]
MESSAGE = "{n, plural, one {# red file} other {# files of {name}}}"
SCRAPS = [
    "<b>",
    "</b>",
    "<p>",
    "</p>",
    "<br>",
    "<a title='a b'>",
    "</a>",
    "<!--",
    "-->",
    "&amp;",
    "&nbsp;",
    "&",
    "<",
    "{",
]
soup = st.lists(st.sampled_from([*SPANS, *WORDS, *SPACES * 2, *SCRAPS, MESSAGE]) | st.text(max_size=3), max_size=40)
sentences = st.lists(st.sampled_from([*SPANS, *WORDS * 2]), min_size=1, max_size=25).map(" ".join)
pages = st.recursive(
    st.lists(st.sampled_from([*WORDS, "{name}", "&amp;", "&lt;", '<x id="1"/>']), max_size=6).map(" ".join),
    lambda inner: st.tuples(
        st.sampled_from(["b", "a", "p", "g", "code"]),
        st.sampled_from(["", " "]),
        st.lists(inner, min_size=3, max_size=3),
    ).map(lambda drawn: "{2[0]}{1}<{0}>{2[1]}</{0}>{1}{2[2]}".format(*drawn)),
    max_leaves=12,
)
seeds = st.integers(0, 2**16)


@pytest.mark.parametrize("format_", ["text", "html", "xml"])
@given(parts=soup, legs=st.integers(1, 2))
def test_a_model_that_copies_returns_anything_unchanged(format_, parts, legs):
    text = "".join(parts)
    assert translate(text, format_, *[MadeUpModel(copy)] * legs) == text


@pytest.mark.parametrize("format_", ["text", "html", "xml"])
@given(parts=soup, seed=seeds)
def test_no_output_of_a_model_raises_or_shows_the_unknown_token(format_, parts, seed):
    text = "".join(parts)
    assert translate(text, format_, MadeUpModel(mangle, seed)).count("\uffff") == text.count("\uffff")


@given(text=sentences, seed=seeds, legs=st.integers(1, 2))
def test_every_span_and_term_comes_through_once(text, seed, legs):
    output = translate(text, "text", *[MadeUpModel(mangle, seed)] * legs, glossary=Glossary([("red house", "Rothaus")]))
    assert [output.count(span) for span in SPANS] == [text.count(span) for span in SPANS]
    assert output.lower().count("rothaus") >= text.count("red house")


@pytest.mark.parametrize("format_", ["html", "xml"])
@given(page=pages, seed=seeds)
def test_markup_stays_whole_and_well_nested(format_, page, seed):
    def elements(text):
        root = ElementTree.fromstring(f"<root>{text}</root>")
        return Counter(element.tag for element in root.iter())

    output = translate(page, format_, MadeUpModel(mangle, seed))
    assert elements(output) == elements(page)
    assert output.count("{name}") == page.count("{name}")


def test_a_pivot_keeps_a_term_beside_other_spans():
    legs, glossary = [MadeUpModel(lambda text, _: f"So {text}")] * 2, Glossary([("valve", "vanne")])
    output = translate("<p>Open valve <code>v1</code> 東 or valve {name} now.</p>", "html", *legs, glossary=glossary)
    assert output == "<p>So So Open vanne <code>v1</code> 東 or vanne {name} now.</p>"


def test_an_acronym_in_a_script_without_capitals_is_not_shouting():
    assert find_shouting("我很喜欢看NBA比赛。", [], ascii_tokenizer().source) == []


def test_an_invention_that_no_try_mends_gets_a_warning():
    class Inventor(MadeUpModel):
        def with_lead(self):
            return Inventor(self._rewrite, is_led=True)

        async def score_blind(self, draft):
            return draft.cost.score

    model = Inventor(lambda *_: "Das Frühstück war gut.")
    (found,) = asyncio.run(translate_sentence("The lift was out of order.", [], [model], None, aligned=False))
    assert found.faults == {Fault.UNRELATED}


def test_a_copy_is_not_traded_for_one_with_a_word_spoiled():
    text = "je ne sais pas ce que tu veux dire"
    tries = iter([text])
    model = MadeUpModel(lambda shown, _: next(tries, shown.replace("pas ", "").capitalize()))
    (found,) = asyncio.run(translate_sentence(text, [], [model], None, aligned=False))
    assert (found.text, found.faults) == (text, {Fault.UNTRANSLATED})
