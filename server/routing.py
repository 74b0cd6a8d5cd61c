"""Chooses the models for a language pair."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

from dragoman import languages
from dragoman.errors import InvalidInputError, UnsupportedLanguageError
from dragoman.languages import ANY_LANGUAGE
from dragoman.server.text import detection
from dragoman.tokenizer import Vocabulary

PIVOT = "en"


class Leg(NamedTuple):
    """A model, and its own codes for the languages."""

    model: str
    source: str
    target: str


class Route(NamedTuple):
    source: str
    target: str
    legs: tuple[Leg, ...]
    """None where the text is in the target language already, and two through the pivot."""


Routing = Callable[[Callable[[], str]], tuple[Route, float | None]]
"""From a way to get an item's words to its route, and the confidence if its language was detected."""


class Router:
    def __init__(self, vocabularies: Mapping[str, Vocabulary]) -> None:
        self._vocabularies = vocabularies
        self.targets = list(dict.fromkeys(code for vocabulary in vocabularies.values() for code in vocabulary.targets))
        self.route = lru_cache(4096)(self._route)
        self.sources = lru_cache(1024)(self._sources)
        self.only = lru_cache(None)(self._only)

    def routing(self, source: str | None, target: str | None) -> Routing:
        """The language is detected if the caller asks for that, or leaves it out where there is a choice."""
        is_auto = source is not None and source.lower() == "auto"
        served = self._target(target, None if is_auto else source)
        sources = self.sources(served)
        if not is_auto and (source is not None or (len(sources) == 1 and sources != [ANY_LANGUAGE])):
            route = self.route(sources[0] if source is None else source, served)
            return lambda _: (route, None)

        def detect(words: Callable[[], str]) -> tuple[Route, float]:
            language, confidence = detection.choose(words(), sources)
            return self.route(language, served), confidence

        return detect

    @cached_property
    def pairs(self) -> dict[str, list[str]]:
        """The targets for each source. A model that reads many languages is taken to read those that are written."""
        pairs: dict[str, list[str]] = {}
        for target in self.targets:
            for source in self.sources(target):
                for code in self.targets if source == ANY_LANGUAGE else [source]:
                    pairs.setdefault(code, []).append(target)
        return pairs

    def _only(self, model: str) -> "Router":
        if model not in self._vocabularies:
            raise InvalidInputError(f"There is no model {model!r}. Choose from: {', '.join(self._vocabularies)}.")
        return Router({model: self._vocabularies[model]})

    def _target(self, wanted: str | None, source: str | None) -> str:
        """The served code for the target, which may be left out where there is no choice."""
        if wanted is None:
            possible = [code for code in self.targets if source is None or self._legs(source, code)]
            if len(possible) != 1:
                raise InvalidInputError(f"Say which target language you want. {self._offer()}")
            return possible[0]
        if match := languages.best_match(wanted, self.targets):
            return match
        if ANY_LANGUAGE in self.targets:
            return languages.normalize(wanted)
        raise UnsupportedLanguageError(f"No model writes {wanted}. {self._offer()}")

    def _sources(self, target: str) -> list[str]:
        """The languages that can be translated into `target`."""
        codes = dict.fromkeys(code for vocabulary in self._vocabularies.values() for code in vocabulary.sources)
        return [code for code in codes if code != target and self._legs(code, target)] or [target]

    def _route(self, source: str, target: str) -> Route:
        if (same := languages.best_match(source, [target])) and not self._is_variant(source, target):
            return Route(same, target, ())
        if not (legs := self._legs(source, target)):
            raise UnsupportedLanguageError(f"No model translates {source} to {target}. {self._offer()}")
        return Route(languages.normalize(source) if legs[0].source == ANY_LANGUAGE else legs[0].source, target, legs)

    def _is_variant(self, source: str, target: str) -> bool:
        """Whether a model was made for just this, as from `en` to `en-GB`, or to rewrite a language in itself."""
        pair = (languages.normalize(source),), (target,)
        return any((tuple(words.sources), tuple(words.targets)) == pair for words in self._vocabularies.values())

    def _legs(self, source: str, target: str) -> tuple[Leg, ...]:
        if direct := self._leg(source, target):
            return (direct,)
        first, second = self._leg(source, PIVOT), self._leg(PIVOT, target)
        return (first, second) if first and second else ()

    def _leg(self, source: str, target: str) -> Leg | None:
        """The most specific target wins, and then the model that was listed first."""
        legs = [
            Leg(name, reads, writes)
            for name, vocabulary in self._vocabularies.items()
            if (reads := languages.match(source, vocabulary.sources))
            and (writes := languages.match(target, vocabulary.targets))
        ]
        best = languages.match(target, [leg.target for leg in legs])
        return next((leg for leg in legs if leg.target == best), None)

    def _offer(self) -> str:
        pairs = (languages.describe(words.sources, words.targets) for words in self._vocabularies.values())
        return f"Served: {'; '.join(dict.fromkeys(pairs))}."
