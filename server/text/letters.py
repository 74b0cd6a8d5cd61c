"""Restores letters that a model's vocabulary lacks, for which it writes its unknown token."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial

from dragoman.server.text.rewrite import Edit
from dragoman.server.text.spans import plain_spelling
from dragoman.tokenizer import Encoder

UNKNOWN = "\uffff"
"""Marks the unknown token in a model's output. It is not a character, so no vocabulary has it."""

# The letters beyond ASCII in each language's alphabet, the commoner first. For others, the vocabulary serves.
_ALPHABETS = {
    "ca": "óéàíèòúçïü",
    "cs": "íáěéřžčšýůúňťďó",
    "da": "åøæé",
    "de": "äöü",
    "en": "",
    "es": "óíáéñúü",
    "fi": "äöåšž",
    "fr": "éàêçœîèôïëâûù",
    "hu": "éáöóőíüúű",
    "it": "èàùòéì",
    "nl": "ëéïèöü",
    "pl": "łęążóśćńź",
    "pt": "ãéçáíóêõúàâô",
    "ro": "îșțăâ",
    "sv": "äåöé",
    "tr": "ıüşçğö",
}
_WORD = re.compile(rf"[\w{UNKNOWN}]+")
_SENTENCE_START = re.compile(r"(?:^|[.!?:«\"„“])\W*$")
RARITY = 0.8
"""The log-probability that a letter loses for each commoner one that also fits."""
CLEAR_LEAD = 4
"""A word that leads by this much in SentencePiece's scores needs no opinion from the model."""
MAX_RIVALS = 3
NEARBY_WORDS = 4
"""The model sees this many source words on either side of a gap. It judges as well as with all, and far sooner."""

Judge = Callable[[str, str], Awaitable[float]]
"""The model's log-probability that a text's translation begins so."""


async def restore_letters(source: str, output: str, encoder: Encoder, language: str, judge: Judge) -> list[Edit]:
    """An edit for each unknown token: the missing letter that makes the likeliest word, or nothing if none fits.

    A word is judged in a spelling that the vocabulary has: Ö as ö, œ as oe.
    """
    if UNKNOWN not in output:
        return []
    alphabet = _ALPHABETS.get(language, encoder.letters)
    missing = [letter for letter in (*alphabet, *alphabet.upper()) if not encoder.keeps(letter)]
    edits, choices = [], dict[tuple[str, str, bool], str]()
    for word in _WORD.finditer(output):
        for index in (index for index, character in enumerate(word[0]) if character == UNKNOWN):
            place = word.start() + index
            before, after = (part.replace(UNKNOWN, "") for part in (word[0][:index], word[0][index + 1 :]))
            starts_sentence = not before and bool(_SENTENCE_START.search(output, max(place - 5, 0), place) or not place)
            wants_capital = starts_sentence or (len(before + after) > 1 and (before + after).isupper())
            if (gap := (before, after, wants_capital)) not in choices:
                letters = [letter for letter in missing if _fits(letter, *gap)]
                words = {letter: before + _spelling(letter, encoder) + after for letter in letters}
                lead_in = " ".join(output[: word.start()].replace(UNKNOWN, "").split(" ")[-2:])
                nearby = partial(judge, _words_near(source, place / len(output)))
                choices[gap] = await _choose(words, lead_in, encoder, nearby)
            edits.append(Edit(place, place + 1, choices[gap]))
    return edits


def _words_near(text: str, share: float) -> str:
    words = text.split()
    middle = round(share * len(words))
    return " ".join(words[max(middle - NEARBY_WORDS, 0) : middle + NEARBY_WORDS])


def _fits(letter: str, before: str, after: str, wants_capital: bool) -> bool:
    if not (before + after + letter).isalpha():
        return False
    if letter.isupper():
        return wants_capital or (not before and bool(after))
    return bool(before or after) and not wants_capital


def _spelling(letter: str, encoder: Encoder) -> str:
    return next(form for form in (letter.lower(), plain_spelling(letter.lower()), "") if encoder.keeps(form))


async def _choose(
    words: dict[str, str], lead_in: str, encoder: Encoder, judge: Callable[[str], Awaitable[float]]
) -> str:
    """`words` holds the word that each letter would make, the commoner letters first."""
    priors = {letter: -RARITY * rank for rank, letter in enumerate(words)}
    rough = {letter: priors[letter] + _likelihood(word, encoder) for letter, word in words.items()}
    ranked = sorted(words, key=rough.__getitem__, reverse=True)[:MAX_RIVALS]
    rivals = [letter for letter in ranked if rough[letter] > rough[ranked[0]] - CLEAR_LEAD]
    if len(rivals) < 2:
        return "".join(rivals)
    verdicts = dict(zip(rivals, await asyncio.gather(*(judge(lead_in + words[one]) for one in rivals)), strict=True))
    return max(rivals, key=lambda letter: priors[letter] + verdicts[letter])


def _likelihood(word: str, encoder: Encoder) -> float:
    forms = (form for form in (word.lower(), word.capitalize()) if encoder.keeps(form))
    return max(map(encoder.likelihood, forms), default=-100)
