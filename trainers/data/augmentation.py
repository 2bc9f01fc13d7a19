"""Noise for training sources. It is typing errors alone: preprocessing undoes the other kinds."""

import numpy as np

from trainers.data.corpus import Ints
from trainers.data.vocabulary import PAD, Vocabulary

TYPO_RATE = 0.15
"""The probability of a typing error in each word of a noisy sentence."""
MIN_TYPO_LENGTH = 4


def add_typos(text: str, rng: np.random.Generator) -> str:
    """Drop, double or swap a letter in some of the text's words."""
    words = text.split(" ")
    for index in np.flatnonzero(rng.random(len(words)) < TYPO_RATE):
        word = words[index]
        if len(word) >= MIN_TYPO_LENGTH and word.isalpha():
            position = rng.integers(1, len(word) - 1)
            first = word[position]
            second = word[position + 1]
            typo = (second, first + first + second, second + first)[rng.integers(3)]
            words[index] = word[:position] + typo + word[position + 2 :]
    return " ".join(words)


def augment_sources(
    sources: Ints, share: float, vocabulary: Vocabulary, rng: np.random.Generator
) -> Ints:
    """Return padded sources [rows, width] with typing errors in a `share` of the rows.

    A source that would outgrow the width is left as it is, so the batch keeps its shape.
    """
    augmented = sources.copy()
    rows = np.flatnonzero(rng.random(len(sources)) < share)
    for row, text in zip(rows, vocabulary.decode(sources[rows].tolist()), strict=True):
        tokens = vocabulary.encode_one(add_typos(text, rng))
        padding = sources.shape[1] - len(tokens)
        if padding >= 0:
            augmented[row] = tokens + [PAD] * padding
    return augmented
