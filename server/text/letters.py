"""Restores letters that a model's vocabulary lacks, for which it writes its unknown token."""

import re

from dragoman.server.text.rewrite import Edit
from dragoman.server.text.spans import plain_spelling
from dragoman.tokenizer import Encoder

UNKNOWN = "\uffff"
"""Marks the unknown token in a model's output. It is not a character, so no vocabulary has it."""

# The letters beyond ASCII in each language's alphabet. For others, the vocabulary's own letters serve.
_ALPHABETS = {
    "ca": "àçèéíïòóúü",
    "cs": "áčďéěíňóřšťúůýž",
    "da": "æøåé",
    "de": "äöü",
    "en": "",
    "es": "áéíñóúü",
    "fi": "äöåšž",
    "fr": "àâçéèêëîïôœùû",
    "hu": "áéíóöőúüű",
    "it": "àèéìòù",
    "nl": "éèëïöü",
    "pl": "ąćęłńóśźż",
    "pt": "áàâãçéêíóôõú",
    "ro": "ăâîșț",
    "sv": "åäöé",
    "tr": "çğıöşü",
}
_WORD = re.compile(rf"[\w{UNKNOWN}]+")
_SENTENCE_START = re.compile(r"(?:^|[.!?:«\"„“])\W*$")


def restore_letters(output: str, encoder: Encoder, language: str) -> list[Edit]:
    """An edit for each unknown token: the missing letter that makes the likeliest word, or nothing if none fits.

    A word is judged by SentencePiece in a spelling that the vocabulary has: Ö as ö, œ as oe.
    """
    if UNKNOWN not in output:
        return []
    alphabet = _ALPHABETS.get(language, encoder.letters)
    missing = [letter for letter in (*alphabet, *alphabet.upper()) if not encoder.keeps(letter)]
    edits = []
    for word in _WORD.finditer(output):
        for index in (index for index, character in enumerate(word[0]) if character == UNKNOWN):
            place = word.start() + index
            before, after = (part.replace(UNKNOWN, "") for part in (word[0][:index], word[0][index + 1 :]))
            starts_sentence = not before and bool(_SENTENCE_START.search(output, max(place - 5, 0), place) or not place)
            wants_capital = starts_sentence or (len(before + after) > 1 and (before + after).isupper())
            options = [
                (_likelihood(encoder, before, letter, after), letter.isupper() == wants_capital, letter)
                for letter in missing
                if _fits(letter, before, after, wants_capital)
            ]
            edits.append(Edit(place, place + 1, max(options)[2] if options else ""))
    return edits


def _fits(letter: str, before: str, after: str, wants_capital: bool) -> bool:
    if not (before + after + letter).isalpha():
        return False
    if letter.isupper():
        return wants_capital or (not before and bool(after))
    return bool(before or after)


def _likelihood(encoder: Encoder, before: str, letter: str, after: str) -> float:
    spelling = next(form for form in (letter.lower(), plain_spelling(letter.lower()), "") if encoder.keeps(form))
    word = (before + spelling + after).lower()
    return max(map(encoder.likelihood, (word, word.capitalize())))
