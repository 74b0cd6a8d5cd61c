"""BCP 47 language codes: one spelling for every model family, and the match of a request to what is served."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from langcodes import Language, standardize_tag
from langcodes.tag_parser import LanguageTagError

from dragoman.errors import UnsupportedLanguageError

ANY_LANGUAGE = "mul"
"""The source of a model that reads many languages and need not be told which."""

_ESSENTIALS = re.compile(r"(?s)[^-_]*(?:[-_][A-Za-z\d]{2,4}(?![^-_])){0,3}")
"""Without variants and extensions, which no model has, and each of which langcodes would remember for ever."""
_SAME_LANGUAGE = {"nb": "no", "fil": "tl"}
_RIGHT_TO_LEFT_SCRIPTS = {"Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa"}


def normalize(code: str) -> str:
    """`deu_Latn` is `de`, `cmn_Hans` is `zh-Hans` and `PT_br` is `pt-BR`."""
    try:
        if len(code) > 35:  # The longest tag that RFC 5646 asks anyone to accept.
            raise LanguageTagError
        language = Language.get(standardize_tag(_ESSENTIALS.match(code)[0], macro=True))  # type: ignore[index]
    except (LanguageTagError, AssertionError, IndexError):
        raise UnsupportedLanguageError(f"{code[:40]!r} is not a language code. Use one like 'de' or 'pt-BR'.") from None
    if language.language != "zh" and language.script == Language.make(language.language).maximize().script:
        language = language.update_dict({"script": None})
    return language.to_tag()


@lru_cache(maxsize=4096)
def _parts(code: str) -> tuple[str | None, str | None, str | None]:
    """The language, its stated or likeliest script, and the stated region."""
    tag = Language.get(normalize(code))
    return _SAME_LANGUAGE.get(tag.language or "", tag.language), tag.maximize().script, tag.territory


def best_match(wanted: str, offered: Iterable[str]) -> str | None:
    """The offered code with the same language and script: of the same region, else of none, else of any."""
    language, script, region = _parts(wanted)
    matches = (code for code in offered if _parts(code)[:2] == (language, script))
    return min(matches, key=lambda code: (_parts(code)[2] != region, _parts(code)[2] is not None), default=None)


def match(wanted: str, offered: Collection[str]) -> str | None:
    """As `best_match`, for a model that may not say what its languages are."""
    return best_match(wanted, offered) or (ANY_LANGUAGE if ANY_LANGUAGE in offered else None)


def require_pair(source: str, target: str, sources: Collection[str], targets: Collection[str]) -> tuple[str, str]:
    """A model's own codes for a pair."""
    if (reads := match(source, sources)) and (writes := match(target, targets)):
        return reads, writes
    raise UnsupportedLanguageError(
        f"The model cannot translate {source} to {target}, only {describe(sources, targets)}."
    )


def describe(sources: Iterable[str], targets: Iterable[str]) -> str:
    return f"{', '.join(sources).replace(ANY_LANGUAGE, 'many languages')} to {', '.join(targets)}"


def base_language(code: str) -> str:
    return code.partition("-")[0]


def is_right_to_left(code: str) -> bool:
    return _parts(code)[1] in _RIGHT_TO_LEFT_SCRIPTS


def english_name(code: str) -> str:
    return Language.get(code).display_name()
