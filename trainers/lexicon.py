"""The universal lexicon (Gu et al. 2018): each source word as a mixture of target tokens.

It needs word vectors in one space. If the user has none, IBM Model 1 (Brown et al. 1993) draws a
seed dictionary from the sentence pairs. fastText then reads all the languages together, with the
dictionary's words often replaced by their translations (Gouws and Søgaard 2015). On little text,
that aligns them better than a rotation does.
"""

import math
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, product, zip_longest
from typing import NamedTuple

import numpy as np
import regex
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.dataset import Dataset
from trainers.data.vocabulary import EOS, PAD, Vocabulary
from trainers.data.words import MAX_WORDS, WordVectors, stored_sentences, stored_vectors
from trainers.decoding.sequences import pad_batch
from trainers.errors import TrainingError
from trainers.model.lexicon import Lexicon, word_hashes
from trainers.progress import heartbeat

TEMPERATURE = 0.05
PARTS = 8
"""How many tokens a mixture keeps."""
NEIGHBOURS, CHUNK = 10, 1024
WORD = regex.compile(r"[\p{L}\p{M}]+")
# A character that the vocabulary lacks is spelt in bytes. Beyond ASCII, it is most often a letter.
GOES_ON = regex.compile(rf"{WORD.pattern}|<0x([46][^0]|[57][0-9A]|[89A-F].)>")
MOST_PAIRS, MOST_LETTERS, PLACES = 100_000, 40, 16
Words = list[str]
Pairs = list[tuple[Words, Words]]
ITERATIONS = 8
LEAST_AGREEMENT = 0.04
"""The least that the two directions' probabilities may multiply to."""
MOST_LINKS = 3_000_000
"""Pairs are read until their words could be linked in so many ways."""
SWITCHED_SHARE = 0.5
WORDS_TO_READ, MOST_EPOCHS = 20_000_000, 8
FASTTEXT = {"vector_size": 64, "sg": 1, "alpha": 0.05, "min_n": 3, "max_n": 5, "bucket": 300_000}
Sentences = Callable[[], Iterable[Words]]


class Mixtures(NamedTuple):
    tokens: Tensor  # [words, PARTS]
    weights: Tensor  # [words, PARTS]; each row sums to one


class UniversalWords:
    def __init__(
        self, target: WordVectors, counts: Mapping[str, int], vocabulary: Vocabulary
    ) -> None:
        """`counts` has the words that the corpora's targets teach, and how often."""
        rows = [row for row, word in enumerate(target.words) if word in counts]
        words = [target.words[row] for row in rows]
        self._vectors = F.normalize(torch.tensor(target.vectors[rows]))
        # Of two words that are as near, the commoner is more often the translation.
        self._prior = torch.tensor([counts[word] for word in words]).log() / 2
        spellings = [tokens[:-1] for tokens in vocabulary.encode(words)]
        lengths = torch.tensor([*map(len, spellings)], dtype=torch.int64)
        self._word = torch.repeat_interleave(lengths)
        self._token = torch.tensor([token for tokens in spellings for token in tokens])
        self._share, self._vocab_size = 1 / lengths[self._word], len(vocabulary)

    def __len__(self) -> int:
        return len(self._vectors)

    def mixtures(self, source: WordVectors) -> Mixtures:
        vectors = F.normalize(torch.tensor(source.vectors))
        # CSLS (Conneau et al. 2018): a word that is near to everything counts for less.
        count = min(NEIGHBOURS, len(vectors))
        nearest = ((part @ vectors.T).topk(count).values for part in self._vectors.split(CHUNK))
        hubness = torch.cat([*nearest]).mean(1)
        parts = [self._mixed(part @ self._vectors.T - hubness / 2) for part in vectors.split(CHUNK)]
        return Mixtures(*map(torch.cat, zip(*parts, strict=True)))

    def _mixed(self, similarity: Tensor) -> Mixtures:
        """A universal word's weight is shared among its tokens."""
        by_word = (similarity / TEMPERATURE + self._prior).softmax(1)
        by_token = by_word.new_zeros(len(by_word), self._vocab_size)
        by_token.index_add_(1, self._token, by_word[:, self._word] * self._share)
        weights, tokens = by_token.topk(PARTS)
        return Mixtures(tokens.int(), weights / weights.sum(1, keepdim=True))


def universal_lexicon(dataset: Dataset, sources: Sequence[str], target: str) -> Lexicon:
    """`sources` has the language of the dataset's own corpus, and then of each auxiliary one."""
    vocabulary, pairs = dataset.vocabulary, {language: Pairs() for language in sources}
    for language, corpus in zip(sources, (dataset.corpus, *dataset.auxiliary), strict=True):
        pairs[language] += _pairs(corpus, vocabulary)
    if "vectors" in dataset.digests:
        vectors = {code: stored_vectors(dataset.folder, code) for code in {*sources, target}}
    else:
        vectors = _learnt(dataset, pairs, target)
    counts = Counter(word for own in pairs.values() for _, words in own for word in words)
    if not (universal := UniversalWords(vectors[target], counts, vocabulary)):
        raise TrainingError(f"No word of the corpora's {target} has a vector. Check data.vectors.")
    return _table([vectors[language] for language in sources], universal, vocabulary)


def words_of(sentence: str) -> Words:
    return WORD.findall(sentence.lower())


def _pairs(corpus: Corpus, vocabulary: Vocabulary) -> Pairs:
    pairs = range(0, len(corpus), -(-len(corpus) // MOST_PAIRS))
    sources, targets = (
        map(words_of, vocabulary.decode(corpus.sentence(pair, side) for pair in pairs))
        for side in (SOURCE, TARGET)
    )
    return [*zip(sources, targets, strict=True)]


def _learnt(dataset: Dataset, pairs: Mapping[str, Pairs], target: str) -> dict[str, WordVectors]:
    """A language's text is its side of the corpora, and any monolingual text."""
    sides = {language: [source for source, _ in own] for language, own in pairs.items()}
    # Corpora often share their targets.
    sides[target] = [*{tuple(words): words for own in pairs.values() for _, words in own}.values()]
    for language in (language for language, own in sides.items() if not any(own)):
        raise TrainingError(f"The corpora's {language} has no words, so it can have no lexicon.")

    def text(language: str) -> Iterator[Words]:
        yield from sides[language]
        yield from map(words_of, stored_sentences(dataset.folder, language))

    dictionaries = {language: seed_dictionary(own) for language, own in pairs.items()}
    return learn_vectors({language: partial(text, language) for language in sides}, dictionaries)


def _table(
    languages: Sequence[WordVectors], universal: UniversalWords, vocabulary: Vocabulary
) -> Lexicon:
    continues = torch.tensor([bool(GOES_ON.fullmatch(piece)) for piece in vocabulary.pieces()])
    salts = torch.randint(1 << 35, 1 << 36, (PLACES,), generator=torch.Generator().manual_seed(0))

    def keys_of(words: Sequence[str], language: int) -> Iterator[Tensor]:
        for start in range(0, len(words), CHUNK):
            spelt = pad_batch(vocabulary.encode(words[start : start + CHUNK]), torch.device("cpu"))
            # An unknown token would cut a word short, and so give it another word's key.
            is_whole = (continues[spelt] | (spelt == EOS) | (spelt == PAD))[:, 1:].all(1)
            yield torch.where(is_whole, word_hashes(spelt, language, continues, salts)[:, 0], -1)

    entries = []
    for language, source in enumerate(languages):
        mixtures = universal.mixtures(source)
        spellings = {
            spelling: row
            for row, word in enumerate(source.words)
            if WORD.fullmatch(word) and len(word) <= MOST_LETTERS
            for spelling in (word, word.capitalize())
        }
        if not spellings:
            raise TrainingError("A file of data.vectors has no words of letters alone. Check it.")
        rows, keys = [*spellings.values()], torch.cat([*keys_of([*spellings], language)])
        entries.append((keys, mixtures.tokens[rows], mixtures.weights[rows]))
    keys, tokens, weights = map(torch.cat, zip(*entries, strict=True))
    # The last entry is repeated to fill a square.
    side = math.isqrt(len(keys)) + 1
    order = keys.argsort(stable=True)[torch.arange(side * side).clamp(max=len(keys) - 1)]
    return Lexicon(continues, salts, keys[order].view(side, side), tokens[order], weights[order])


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
    text, most = CodeSwitched(texts, dictionaries), MAX_WORDS * len(texts)
    learnt = FastText(
        text, epochs=epochs, min_count=1, max_final_vocab=most, workers=1, seed=0, **FASTTEXT
    ).wv

    def vectors(language: str) -> WordVectors:
        words = [word for word, _ in counts[language].most_common(MAX_WORDS)]
        dictionary = dictionaries.get(language, {})
        own = learnt[[text.marked(word, language) for word in words]]
        # A word in the dictionary goes half of the way to its translation.
        near = learnt[[dictionary.get(word) or text.marked(word, language) for word in words]]
        found = (own + near) / 2
        return WordVectors(words, (found - found.mean(0)).astype(np.float32))

    return {language: vectors(language) for language in texts}
