"""The universal lexicon (Gu et al. 2018): each source word as a mixture of target tokens.

It needs word vectors in one space. If the user has none, IBM Model 1 (Brown et al. 1993) draws a
seed dictionary from the sentence pairs. fastText then reads all the languages together, with the
dictionary's words often replaced by their translations (Gouws and Søgaard 2015). On little text,
that aligns them better than a rotation does.

The "universal" language is the target language, which all the source languages share.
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

SOFTMAX_TEMPERATURE = 0.05
TOKENS_PER_MIXTURE = 8
CSLS_NEIGHBOURS = 10
CHUNK_SIZE = 1024
WORD = regex.compile(r"[\p{L}\p{M}]+")
# A character that the vocabulary lacks is spelt in bytes. Beyond ASCII, it is most often a letter.
CONTINUATION_PIECE = regex.compile(rf"{WORD.pattern}|<0x([46][^0]|[57][0-9A]|[89A-F].)>")
MAX_PAIRS = 100_000
MAX_WORD_LENGTH = 40
NUM_SALTS = 16
"""The number of token positions in a word that have their own random factor in its hash."""
EM_ITERATIONS = 8
MIN_AGREEMENT = 0.04
"""The smallest product of the two directions' translation probabilities for a dictionary entry."""
MAX_LINKS = 3_000_000
"""IBM Model 1 reads sentence pairs until they have this many possible word alignments."""
SWITCH_PROBABILITY = 0.5
FASTTEXT_WORD_BUDGET = 20_000_000
MAX_EPOCHS = 8
FASTTEXT = {"vector_size": 64, "sg": 1, "alpha": 0.05, "min_n": 3, "max_n": 5, "bucket": 300_000}

Words = list[str]
SentencePairs = list[tuple[Words, Words]]
SentenceReader = Callable[[], Iterable[Words]]
"""A function that reads a language's sentences from the start at each call."""


class Mixtures(NamedTuple):
    """Source words, each as a weighted mixture of target tokens."""

    tokens: Tensor  # [words, TOKENS_PER_MIXTURE]
    weights: Tensor  # [words, TOKENS_PER_MIXTURE]; each row sums to one


class UniversalWords:
    """The target language's words, which source words are matched with by their vectors."""

    def __init__(
        self, target: WordVectors, counts: Mapping[str, int], vocabulary: Vocabulary
    ) -> None:
        """`counts` has the frequency of each word in the corpora's targets. No other is used."""
        rows = [row for row, word in enumerate(target.words) if word in counts]
        words = [target.words[row] for row in rows]
        self._vectors = F.normalize(torch.tensor(target.vectors[rows]))
        # Of two words that are equally near, the commoner is more often the translation.
        self._log_prior = torch.tensor([counts[word] for word in words]).log() / 2
        spellings = [tokens[:-1] for tokens in vocabulary.encode(words)]
        lengths = torch.tensor([len(tokens) for tokens in spellings], dtype=torch.int64)
        # These three have an element for each token of each word.
        self._word_indices = torch.repeat_interleave(lengths)
        self._token_ids = torch.tensor([token for tokens in spellings for token in tokens])
        self._token_shares = 1 / lengths[self._word_indices]
        self._vocab_size = len(vocabulary)

    def __len__(self) -> int:
        return len(self._vectors)

    def mixtures(self, source: WordVectors) -> Mixtures:
        """Return each source word as a mixture of the tokens of its nearest target words.

        Nearness is CSLS (Conneau et al. 2018): a word that is near to everything counts for less.
        """
        vectors = F.normalize(torch.tensor(source.vectors))
        num_neighbours = min(CSLS_NEIGHBOURS, len(vectors))
        neighbour_similarities = [
            (chunk @ vectors.T).topk(num_neighbours).values
            for chunk in self._vectors.split(CHUNK_SIZE)
        ]
        hubness = torch.cat(neighbour_similarities).mean(1)
        chunks = [
            self._top_tokens(chunk @ self._vectors.T - hubness / 2)
            for chunk in vectors.split(CHUNK_SIZE)
        ]
        return Mixtures(*map(torch.cat, zip(*chunks, strict=True)))

    def _top_tokens(self, similarity: Tensor) -> Mixtures:
        """Turn similarities [source words, target words] into mixtures of the heaviest tokens.

        A target word's softmax weight is shared equally among its tokens.
        """
        by_word = (similarity / SOFTMAX_TEMPERATURE + self._log_prior).softmax(1)
        by_token = by_word.new_zeros(len(by_word), self._vocab_size)
        by_token.index_add_(1, self._token_ids, by_word[:, self._word_indices] * self._token_shares)
        weights, tokens = by_token.topk(TOKENS_PER_MIXTURE)
        return Mixtures(tokens.int(), weights / weights.sum(1, keepdim=True))


def universal_lexicon(dataset: Dataset, sources: Sequence[str], target: str) -> Lexicon:
    """Build the lexicon from the dataset's word vectors, or from vectors learnt on its text.

    `sources` has the language of the dataset's main corpus, and then of each auxiliary one.
    """
    vocabulary = dataset.vocabulary
    pairs_by_language = {language: SentencePairs() for language in sources}
    for language, corpus in zip(sources, (dataset.corpus, *dataset.auxiliary), strict=True):
        pairs_by_language[language] += _sample_pairs(corpus, vocabulary)
    if "vectors" in dataset.digests:
        vectors = {code: stored_vectors(dataset.folder, code) for code in {*sources, target}}
    else:
        vectors = _learn_aligned_vectors(dataset, pairs_by_language, target)
    counts = Counter(word for _, words in chain(*pairs_by_language.values()) for word in words)
    universal_words = UniversalWords(vectors[target], counts, vocabulary)
    if not universal_words:
        raise TrainingError(f"No word of the corpora's {target} has a vector. Check data.vectors.")
    return _build_lexicon([vectors[language] for language in sources], universal_words, vocabulary)


def words_of(sentence: str) -> Words:
    """Return the runs of letters in a sentence, in lower case."""
    return WORD.findall(sentence.lower())


def _sample_pairs(corpus: Corpus, vocabulary: Vocabulary) -> SentencePairs:
    """Return up to MAX_PAIRS evenly spaced sentence pairs, split into words."""
    indices = range(0, len(corpus), math.ceil(len(corpus) / MAX_PAIRS))
    sources, targets = (
        map(words_of, vocabulary.decode(corpus.sentence(index, side) for index in indices))
        for side in (SOURCE, TARGET)
    )
    return list(zip(sources, targets, strict=True))


def _learn_aligned_vectors(
    dataset: Dataset, pairs_by_language: Mapping[str, SentencePairs], target: str
) -> dict[str, WordVectors]:
    """Learn word vectors in one space, from the sentence pairs and any monolingual text."""
    sentences = {
        language: [source for source, _ in pairs] for language, pairs in pairs_by_language.items()
    }
    # Corpora often share their targets.
    distinct_targets = {tuple(words): words for _, words in chain(*pairs_by_language.values())}
    sentences[target] = list(distinct_targets.values())
    for language in sentences:
        if not any(sentences[language]):
            raise TrainingError(
                f"The corpora's {language} has no words, so it can have no lexicon."
            )

    def read_sentences(language: str) -> Iterator[Words]:
        yield from sentences[language]
        yield from map(words_of, stored_sentences(dataset.folder, language))

    readers = {language: partial(read_sentences, language) for language in sentences}
    dictionaries = {code: seed_dictionary(pairs) for code, pairs in pairs_by_language.items()}
    return _train_fasttext(readers, dictionaries)


def _build_lexicon(
    source_vectors: Sequence[WordVectors], universal_words: UniversalWords, vocabulary: Vocabulary
) -> Lexicon:
    """Return the model's table of every source language's mixtures, sorted by the words' hashes."""
    pieces = vocabulary.pieces()
    continues_word = torch.tensor([bool(CONTINUATION_PIECE.fullmatch(piece)) for piece in pieces])
    generator = torch.Generator().manual_seed(0)
    salts = torch.randint(1 << 35, 1 << 36, (NUM_SALTS,), generator=generator)

    def hash_words(words: Sequence[str], language_id: int) -> Iterator[Tensor]:
        """Yield the words' hashes in chunks, with -1 for a word that the tokens break up."""
        for start in range(0, len(words), CHUNK_SIZE):
            encoded = vocabulary.encode(words[start : start + CHUNK_SIZE])
            ids = pad_batch(encoded, torch.device("cpu"))
            # An unknown token would cut a word short, and so give it another word's hash.
            is_unbroken = (continues_word[ids] | (ids == EOS) | (ids == PAD))[:, 1:].all(1)
            hashes = word_hashes(ids, language_id, continues_word, salts)[:, 0]
            yield torch.where(is_unbroken, hashes, -1)

    entries = []
    for language_id, source in enumerate(source_vectors):
        mixtures = universal_words.mixtures(source)
        row_by_spelling = {
            spelling: row
            for row, word in enumerate(source.words)
            if WORD.fullmatch(word) and len(word) <= MAX_WORD_LENGTH
            for spelling in (word, word.capitalize())
        }
        if not row_by_spelling:
            raise TrainingError("A file of data.vectors has no words of letters alone. Check it.")
        rows = list(row_by_spelling.values())
        keys = torch.cat(list(hash_words(list(row_by_spelling), language_id)))
        entries.append((keys, mixtures.tokens[rows], mixtures.weights[rows]))
    keys, tokens, weights = map(torch.cat, zip(*entries, strict=True))
    # The model searches the keys as a square matrix, which the last entry is repeated to fill.
    side = math.isqrt(len(keys)) + 1
    order = keys.argsort(stable=True)[torch.arange(side * side).clamp(max=len(keys) - 1)]
    square_keys = keys[order].view(side, side)
    return Lexicon(continues_word, salts, square_keys, tokens[order], weights[order])


def seed_dictionary(pairs: Iterable[tuple[Words, Words]]) -> dict[str, str]:
    """Return each source word's likeliest translation, if IBM Model 1 agrees in both directions."""
    word_pair_ids: dict[tuple[str, str], int] = {}
    links = array("q")  # flattened triples: word pair id, source position, target position
    offset = 0
    for source, target in pairs:
        alignments = product(enumerate(source, offset), enumerate(target, offset))
        for (source_position, source_word), (target_position, target_word) in alignments:
            pair_id = word_pair_ids.setdefault((source_word, target_word), len(word_pair_ids))
            links.extend((pair_id, source_position, target_position))
        offset += max(len(source), len(target))
        if len(links) > 3 * MAX_LINKS:
            break
    if not links:
        return {}
    pair_ids, source_positions, target_positions = np.array(links).reshape(-1, 3).T
    sides = zip(*word_pair_ids, strict=True)
    source_ids, target_ids = (np.unique(words, return_inverse=True)[1] for words in sides)
    forward = _ibm_model_1(pair_ids, target_positions, source_ids)
    backward = _ibm_model_1(pair_ids, source_positions, target_ids)
    # In ascending order, so that a word's best translation overwrites its others.
    ranked = sorted(zip((forward * backward).tolist(), word_pair_ids, strict=True))
    return dict(word_pair for agreement, word_pair in ranked if agreement >= MIN_AGREEMENT)


def _ibm_model_1(
    pair_ids: NDArray[np.int64], positions: NDArray[np.int64], condition_ids: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return each word pair's translation probability, by EM for IBM Model 1 (Brown et al. 1993).

    Args:
        pair_ids: [links]; the word pair of each possible alignment link.
        positions: [links]; the corpus position of the word that each link would generate.
        condition_ids: [word pairs]; the word that each pair's probability is conditioned on.
    """
    probability = np.ones(len(condition_ids))
    for _ in range(EM_ITERATIONS):
        weight = probability[pair_ids]
        counts = np.bincount(pair_ids, weight / np.bincount(positions, weight)[positions])
        probability = counts / np.bincount(condition_ids, counts)[condition_ids]
    return probability


class CodeSwitchedCorpus:
    """All languages' sentences, interleaved, with words replaced at random by their translations.

    The method is that of Gouws and Søgaard (2015). Each iteration replaces other words.
    """

    def __init__(
        self, readers: Mapping[str, SentenceReader], dictionaries: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Both mappings are by language. The target language is the one with no dictionary."""
        self._readers = readers
        self._dictionaries = dictionaries
        self._random = random.Random(0)
        self._suffixes = {language: str(index) for index, language in enumerate(dictionaries)}

    def tag_word(self, word: str, language: str) -> str:
        """Append a source language's number, to tell a word from its homographs in other languages.

        This is unambiguous, since no word contains a digit.
        """
        return word + self._suffixes.get(language, "")

    def __iter__(self) -> Iterator[Words]:
        rounds = zip_longest(*map(self._switched_sentences, self._readers))
        return filter(None, chain.from_iterable(rounds))

    def _switched_sentences(self, language: str) -> Iterator[Words]:
        dictionary = self._dictionaries.get(language, {})
        for sentence in self._readers[language]():
            heartbeat.beat()
            yield [
                dictionary[word]
                if word in dictionary and self._random.random() < SWITCH_PROBABILITY
                else self.tag_word(word, language)
                for word in sentence
            ]


def _train_fasttext(
    readers: Mapping[str, SentenceReader], dictionaries: Mapping[str, Mapping[str, str]]
) -> dict[str, WordVectors]:
    """Train one fastText model on code-switched text, and return each language's centred vectors.

    The result is deterministic, since training is seeded and has one thread.
    """
    from gensim.models import FastText

    counts = {language: Counter(chain.from_iterable(read())) for language, read in readers.items()}
    words_per_epoch = sum(counter.total() + 1 for counter in counts.values())
    epochs = min(math.ceil(FASTTEXT_WORD_BUDGET / words_per_epoch), MAX_EPOCHS)
    corpus = CodeSwitchedCorpus(readers, dictionaries)
    max_words = MAX_WORDS * len(readers)
    embeddings = FastText(
        corpus, epochs=epochs, min_count=1, max_final_vocab=max_words, workers=1, seed=0, **FASTTEXT
    ).wv

    def word_vectors(language: str) -> WordVectors:
        words = [word for word, _ in counts[language].most_common(MAX_WORDS)]
        dictionary = dictionaries.get(language, {})
        tagged = [corpus.tag_word(word, language) for word in words]
        translated = [dictionary.get(word) or corpus.tag_word(word, language) for word in words]
        # A word in the dictionary moves half of the way to its translation.
        vectors = (embeddings[tagged] + embeddings[translated]) / 2
        return WordVectors(words, (vectors - vectors.mean(0)).astype(np.float32))

    return {language: word_vectors(language) for language in readers}
