"""A seed dictionary, drawn from sentence pairs by IBM Model 1 (Brown et al. 1993)."""

from array import array
from collections.abc import Iterable
from itertools import product

import numpy as np
from numpy.typing import NDArray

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
