"""The demo corpus: a generated toy language and its translation.

The source puts the verb last and adjectives before their nouns; the target puts the verb second
and adjectives after. Some words become two, some have two translations, and an article agrees
with a noun that comes later. These are what make non-autoregressive decoding hard.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from trainers.data.lines import Pair
from trainers.data.settings import DataConfig, Split

SPLIT_SIZES: dict[Split, int] = {"train": 6000, "valid": 300, "test": 300}
DEMO = DataConfig(
    source="toy",
    target="yot",
    train=Path(),
    valid=Path(),
    test=Path(),
    vocab_size=600,
    target_output=False,
)


@dataclass(frozen=True)
class Word:
    """A source word with its one or two translations. `gender`, 0 or 1, selects the article."""

    source: str
    translations: tuple[str, ...]
    gender: int


class ToyLanguage:
    """A seeded generator of sentence pairs over a random lexicon."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._used_spellings: set[str] = set()
        self.nouns = self._new_words(24)
        self.verbs = self._new_words(12)
        self.adjectives = self._new_words(12)
        self.adpositions = self._new_words(4)

    def sample_pair(self) -> Pair:
        """Draw a sentence of subject, object, verb and maybe a location, with its translation."""
        source_subject, target_subject = self._noun_phrase()
        source_object, target_object = self._noun_phrase()
        verb, target_verb = self._draw_word(self.verbs)
        source = source_subject
        target = [*target_subject, target_verb, *target_object]
        if self._bernoulli(0.5):
            adposition, target_adposition = self._draw_word(self.adpositions)
            source_location, target_location = self._noun_phrase()
            source += [*source_location, adposition.source]
            target += [target_adposition, *target_location]
        return " ".join([*source, *source_object, verb.source]), " ".join(target)

    def _noun_phrase(self) -> tuple[list[str], list[str]]:
        """Draw an article, a noun and up to two adjectives, as source words and target words."""
        noun, target_noun = self._draw_word(self.nouns)
        adjectives = [self._draw_word(self.adjectives) for _ in range(self._random_index(3))]
        source = ["ta", *(word.source for word, _ in adjectives), noun.source]
        target_adjectives = [translation for _, translation in reversed(adjectives)]
        return source, [("el", "la")[noun.gender], target_noun, *target_adjectives]

    def _draw_word(self, words: list[Word]) -> tuple[Word, str]:
        """Draw a word and one of its translations, usually the first."""
        word = words[self._random_index(len(words))]
        return word, word.translations[0 if self._bernoulli(0.8) else -1]

    def _new_words(self, count: int) -> list[Word]:
        return [self._new_word(index) for index in range(count)]

    def _new_word(self, index: int) -> Word:
        """Invent a word. Of every four, one translates to two words and one has two synonyms."""
        source = self._new_spelling("kptsh", "aiu")
        first = self._new_spelling("bdlmn", "aeo")
        second = self._new_spelling("bdlmn", "aeo")
        translations = [(first,), (first,), (f"{first} {second}",), (first, second)]
        return Word(source, translations[index % len(translations)], self._random_index(2))

    def _new_spelling(self, consonants: str, vowels: str) -> str:
        """Draw an unused word of two consonant-vowel syllables."""
        while True:
            word = "".join(
                letters[self._random_index(len(letters))] for letters in (consonants, vowels) * 2
            )
            if word not in self._used_spellings:
                self._used_spellings.add(word)
                return word

    # `random()` is the one method whose sequence Python promises to keep between versions.
    def _random_index(self, limit: int) -> int:
        return int(self._random.random() * limit)

    def _bernoulli(self, probability: float) -> bool:
        return self._random.random() < probability


def demo_pairs(split: Split) -> Iterator[Pair]:
    """Return the pairs of one split. No source sentence is in two splits."""
    start = sum(list(SPLIT_SIZES.values())[: list(SPLIT_SIZES).index(split)])
    return iter(_all_pairs()[start : start + SPLIT_SIZES[split]])


@cache
def _all_pairs() -> list[Pair]:
    """Generate the pairs of all splits, with distinct sources."""
    language = ToyLanguage()
    pairs: dict[str, str] = {}
    while len(pairs) < sum(SPLIT_SIZES.values()):
        pairs.setdefault(*language.sample_pair())
    return list(pairs.items())
