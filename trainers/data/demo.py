"""The demo corpus: a generated toy language and its translation.

The source puts the verb last and adjectives before their nouns; the target puts the verb second
and adjectives after. Some words become two, some have two translations, and an article agrees
with a noun that comes later. Those are the things that make writing all tokens at once hard.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainers.data.lines import Pair
from trainers.data.settings import DataConfig, Split

SIZES: dict[Split, int] = {"train": 6000, "valid": 300, "test": 300}
VOCAB_SIZE = 600
DEMO = DataConfig(
    source="toy", target="yot", train=Path(), valid=Path(), test=Path(), vocab_size=VOCAB_SIZE
)


@dataclass(frozen=True)
class Word:
    source: str
    translations: tuple[str, ...]
    gender: int


class ToyLanguage:
    def __init__(self) -> None:
        self._random = random.Random(0)
        self._taken: set[str] = set()
        self.nouns, self.verbs = self._words(24), self._words(12)
        self.adjectives, self.places = self._words(12), self._words(4)

    def pair(self) -> Pair:
        (subject, new_subject), (thing, new_thing) = self._noun_phrase(), self._noun_phrase()
        verb, new_verb = self._use(self.verbs)
        place, new_place = [], []
        if self._chance(0.5):
            (word, new_word), (noun, new_noun) = self._use(self.places), self._noun_phrase()
            place, new_place = [*noun, word.source], [new_word, *new_noun]
        source = [*subject, *place, *thing, verb.source]
        return " ".join(source), " ".join([*new_subject, new_verb, *new_thing, *new_place])

    def _noun_phrase(self) -> tuple[list[str], list[str]]:
        noun, new_noun = self._use(self.nouns)
        adjectives = [self._use(self.adjectives) for _ in range(self._below(3))]
        source = ["ta", *(word.source for word, _ in adjectives), noun.source]
        return source, [("el", "la")[noun.gender], new_noun, *(new for _, new in adjectives[::-1])]

    def _use(self, words: list[Word]) -> tuple[Word, str]:
        word = words[self._below(len(words))]
        return word, word.translations[0 if self._chance(0.8) else -1]

    def _words(self, count: int) -> list[Word]:
        return [self._word(number) for number in range(count)]

    def _word(self, number: int) -> Word:
        source = self._coin("kptsh", "aiu")
        one, other = self._coin("bdlmn", "aeo"), self._coin("bdlmn", "aeo")
        kinds = [(one,), (one,), (f"{one} {other}",), (one, other)]
        return Word(source, kinds[number % len(kinds)], self._below(2))

    def _coin(self, consonants: str, vowels: str) -> str:
        while True:
            word = "".join(kind[self._below(len(kind))] for kind in (consonants, vowels) * 2)
            if word not in self._taken:
                self._taken.add(word)
                return word

    # `random()` is the one method whose sequence Python promises to keep between versions.
    def _below(self, limit: int) -> int:
        return int(self._random.random() * limit)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


def demo_pairs(split: Split) -> Iterator[Pair]:
    """One split of the corpus. No source sentence is in two of them."""
    start = sum(list(SIZES.values())[: list(SIZES).index(split)])
    return iter(_all_pairs()[start : start + SIZES[split]])


@cache
def _all_pairs() -> list[Pair]:
    language, pairs = ToyLanguage(), dict[str, str]()
    while len(pairs) < sum(SIZES.values()):
        pairs.setdefault(*language.pair())
    return list(pairs.items())
