"""Word vectors in one space, learnt from each language's own text.

IBM Model 1 (Brown et al. 1993) draws a seed dictionary from the sentence pairs. fastText then reads
all the languages together, with the dictionary's words often replaced by their translations (Gouws
and Søgaard 2015). On little text, that aligns them better than a rotation does.
"""

import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, product, zip_longest

import numpy as np
from numpy.typing import NDArray

from trainers.data.words import MOST_WORDS, WordVectors
from trainers.progress import heartbeat

Words = list[str]
ITERATIONS = 8
LEAST_AGREEMENT = 0.04
"""The least that the two directions' probabilities may multiply to."""
MOST_LINKS = 3_000_000
"""Pairs are read until their words could be linked in so many ways."""


def seed_dictionary(pairs: Iterable[tuple[Words, Words]]) -> dict[str, str]:
    """Each source word's likeliest translation, where the pairs leave little doubt of it."""
    entries: dict[tuple[str, str], int] = {}
    links, start = array("q"), 0
    for source, target in pairs:
        for (i, one), (j, other) in product(enumerate(source, start), enumerate(target, start)):
            links.extend((entries.setdefault((one, other), len(entries)), i, j))
        start += max(len(source), len(target))
        if len(links) > 3 * MOST_LINKS:
            break
    if not links:
        return {}
    entry, in_source, in_target = np.array(links).reshape(-1, 3).T
    sides = zip(*entries, strict=True)
    sources, targets = (np.unique(words, return_inverse=True)[1] for words in sides)
    agreement = _model_1(entry, in_target, sources) * _model_1(entry, in_source, targets)
    best_last = sorted(zip(agreement.tolist(), entries, strict=True))
    return dict(words for found, words in best_last if found >= LEAST_AGREEMENT)


def _model_1(
    entry: NDArray[np.int64], token: NDArray[np.int64], given: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Each entry's probability, given its word in one language.

    For each possible link, `entry` has its two words, and `token` the token that it would explain.
    """
    probability = np.ones(len(given))
    for _ in range(ITERATIONS):
        weight = probability[entry]
        counts = np.bincount(entry, weight / np.bincount(token, weight)[token])
        probability = counts / np.bincount(given, counts)[given]
    return probability


SWITCHED_SHARE = 0.5
WORDS_TO_READ, MOST_EPOCHS = 20_000_000, 8
FASTTEXT = {"vector_size": 64, "sg": 1, "alpha": 0.05, "min_n": 3, "max_n": 5, "bucket": 300_000}

Sentences = Callable[[], Iterable[Words]]


class CodeSwitched:
    """The sentences, with the languages taking turns. Each reading switches other words."""

    def __init__(
        self, texts: Mapping[str, Sentences], dictionaries: Mapping[str, Mapping[str, str]]
    ) -> None:
        """The universal language is the one with no dictionary."""
        self._texts, self._dictionaries, self._random = texts, dictionaries, random.Random(0)
        self._marks = {language: str(n) for n, language in enumerate(dictionaries)}

    def marked(self, word: str, language: str) -> str:
        """Kept apart from the same spelling in another language. No word has a digit of its own."""
        return word + self._marks.get(language, "")

    def __iter__(self) -> Iterator[Words]:
        turns = zip_longest(*map(self._switched, self._texts))
        return filter(None, chain.from_iterable(turns))

    def _switched(self, language: str) -> Iterator[Words]:
        dictionary = self._dictionaries.get(language, {})
        for sentence in self._texts[language]():
            heartbeat.beat()
            yield [
                dictionary[word]
                if word in dictionary and self._random.random() < SWITCHED_SHARE
                else self.marked(word, language)
                for word in sentence
            ]


def learn_vectors(
    texts: Mapping[str, Sentences], dictionaries: Mapping[str, Mapping[str, str]]
) -> dict[str, WordVectors]:
    """The same for the same text: it is seeded, and has one thread."""
    from gensim.models import FastText

    counts = {language: Counter(chain.from_iterable(read())) for language, read in texts.items()}
    epochs = min(-(-WORDS_TO_READ // sum(own.total() + 1 for own in counts.values())), MOST_EPOCHS)
    text, most = CodeSwitched(texts, dictionaries), MOST_WORDS * len(texts)
    learnt = FastText(
        text, epochs=epochs, min_count=1, max_final_vocab=most, workers=1, seed=0, **FASTTEXT
    ).wv

    def vectors(language: str) -> WordVectors:
        words = [word for word, _ in counts[language].most_common(MOST_WORDS)]
        dictionary = dictionaries.get(language, {})
        own = learnt[[text.marked(word, language) for word in words]]
        # A word in the dictionary goes half of the way to its translation.
        near = learnt[[dictionary.get(word) or text.marked(word, language) for word in words]]
        found = (own + near) / 2
        return WordVectors(words, (found - found.mean(0)).astype(np.float32))

    return {language: vectors(language) for language in texts}
