"""How sure a lead is, given seed noise and the choice of sentences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
POWER = 0.8


@dataclass(frozen=True)
class Lead:
    score: float
    low: float
    high: float
    detectable: float
    """A true lead of this size would have been found four times in five."""

    @property
    def clear(self) -> bool:
        return self.low > 0


def sentence_variances(resampled: Floats) -> Floats:
    """How much the gap between two contenders would vary with other sentences, seeds aside.

    By the paired bootstrap (Koehn 2004). Part of what that finds is one seed's luck with one
    sentence, which seed noise already covers, so it is taken out.
    [contenders, seeds, resamples] → [contenders, contenders]
    """
    luck = _residual_variance(resampled - resampled.mean(axis=2, keepdims=True)).mean()
    means, seeds = resampled.mean(axis=1), resampled.shape[1]
    return np.asarray(np.maximum((means[:, None] - means).var(axis=2) - 2 * luck / seeds, 0))


def lead(scores: Floats, winner: int, other: int, sentence_variance: float, tried: int) -> Lead:
    """The winner's lead with a 95% interval. `scores` is [contenders, seeds].

    Any contender could have won by luck with the fresh seeds, and any of the `tried` trials by
    luck with the sentences, which stay the same. Each part of the margin is widened for its own
    number of chances (Bonferroni).
    """
    contenders, seeds = scores.shape
    seed_error = np.sqrt(2 * _residual_variance(scores) / seeds)
    sentence_error = np.sqrt(sentence_variance)
    margin = np.hypot(
        seed_error * stats.t.isf(_tail(contenders), (contenders - 1) * (seeds - 1)),
        sentence_error * stats.norm.isf(_tail(tried)),
    )
    detectable = margin + stats.norm.ppf(POWER) * np.hypot(seed_error, sentence_error)
    difference = scores[winner].mean() - scores[other].mean()
    return Lead(*map(float, (difference, difference - margin, difference + margin, detectable)))


def _residual_variance(scores: Floats) -> Floats:
    """The variance of one run in [contenders, seeds, ...], pooled over the contenders, beyond what
    its contender and its seed account for."""
    contenders, seeds = scores.shape[:2]
    centred = scores - scores.mean(axis=0)
    residuals = centred - centred.mean(axis=1, keepdims=True)
    return np.asarray((residuals**2).sum(axis=(0, 1)) / ((contenders - 1) * (seeds - 1)))


def _tail(candidates: int) -> float:
    return min(0.025, 0.05 / (candidates - 1))
