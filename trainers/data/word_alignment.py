"""Word translation probabilities from a parallel corpus, by IBM Model 1 (Brown et al. 1993)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainers.data.corpus import Ints

EM_ITERATIONS = 6
MAX_LINKS = 6_000_000
"""The most (source word, target word) pairs to hold in memory. A larger corpus is strided."""


class TranslationTable(NamedTuple):
    """The pairs of words that occur together. Each array is [pairs]."""

    source_ids: Ints
    target_ids: Ints
    probabilities: NDArray[np.float64]
    """P(target word | source word)."""
    counts: NDArray[np.float64]
    """The expected number of times that the source word is aligned to the target word."""


def train_model1(sources: Sequence[Ints], targets: Sequence[Ints]) -> TranslationTable:
    """Estimate a table from sentences of word ids. Each source should include a null word."""
    num_links = sum(len(s) * len(t) for s, t in zip(sources, targets, strict=True))
    stride = num_links // MAX_LINKS + 1
    pairs = list(zip(sources[::stride], targets[::stride], strict=True))
    # A link joins one target token to one token of its source. A token's links are consecutive.
    distinct_codes, link_pairs = np.unique(_link_codes(pairs), return_inverse=True)
    links_per_token = np.concatenate([np.full(len(t), len(s)) for s, t in pairs])
    link_tokens = np.repeat(np.arange(len(links_per_token)), links_per_token)
    source_ids, target_ids = np.divmod(distinct_codes, 1 << 32)
    probabilities = counts = np.ones(len(distinct_codes))
    for _ in range(EM_ITERATIONS):
        posteriors = probabilities[link_pairs]
        posteriors /= np.bincount(link_tokens, posteriors)[link_tokens]
        counts = np.bincount(link_pairs, posteriors).astype(float)
        probabilities = counts / np.bincount(source_ids, counts)[source_ids]
    return TranslationTable(source_ids, target_ids, probabilities, counts)


def _link_codes(pairs: Sequence[tuple[Ints, Ints]]) -> Ints:
    """Return each link as one integer: the source word's id, then the target word's. [links]"""
    return np.concatenate([(target[:, None] + (source << 32)).ravel() for source, target in pairs])
