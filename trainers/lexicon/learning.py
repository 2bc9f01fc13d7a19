"""Word vectors in one space, learnt from each language's own text.

fastText reads all the languages together, with words that a dictionary has often replaced by their
translations (Gouws and Søgaard 2015). On little text, that aligns them better than a rotation does.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, zip_longest

import numpy as np

from trainers.data.words import MOST_WORDS, WordVectors
from trainers.lexicon.dictionary import Words
from trainers.pulse import pulse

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
            pulse.beat()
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
