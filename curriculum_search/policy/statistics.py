"""How sure a lead is, given seed noise and the choice of sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

Floats = NDArray[np.float64]
POWER = 0.8
LEAST_P = 1e-9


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

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def interval(self) -> str:
        return f"{self.low:+.2f} to {self.high:+.2f}"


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
    seed_error, seed_margin = _seed_noise(scores, _tail(len(scores)))
    sentence_error = np.sqrt(sentence_variance)
    margins = seed_margin, sentence_error * stats.norm.isf(_tail(tried))
    return _lead(
        scores[winner].mean() - scores[other].mean(), margins, (seed_error, sentence_error)
    )


def paired_lead(scores: Floats, resampled: Floats, leads: int) -> Lead:
    """The first one's lead over the second, where neither was picked by these scores.

    Seed noise is pooled with that of any further contenders. The 95% intervals of so many `leads`
    hold together. With one seed, only sentences are covered.
    [contenders, seeds] and [contenders, seeds, resamples]
    """
    gaps, tail = scores[0] - scores[1], 0.025 / leads
    if len(gaps) == 1:
        error = np.std(resampled[0] - resampled[1])
        return _lead(gaps[0], [error * stats.norm.isf(tail)], [error])
    seed_error, seed_margin = _seed_noise(scores, tail)
    sentence_error = np.sqrt(sentence_variances(resampled)[0, 1])
    margins = seed_margin, sentence_error * stats.norm.isf(tail)
    return _lead(gaps.mean(), margins, (seed_error, sentence_error))


def p_value(lead: Lead, contenders: int, seeds: int, leads: int) -> float:
    """The p of the test behind a `paired_lead` over several seeds: under 0.05 just when its
    interval excludes zero. Seed noise was pooled over so many `contenders`."""
    if not lead.detectable:
        return float(not lead.score)

    def squared_quantiles(p: float) -> Floats:
        tail = p / 2 / leads
        return np.square([stats.t.isf(tail, (contenders - 1) * (seeds - 1)), stats.norm.isf(tail)])

    # A stored lead has no variances of seeds and sentences, but its two widths determine them.
    margin = lead.high - lead.score
    error = (lead.detectable - margin) / stats.norm.ppf(POWER)
    weights = np.array([squared_quantiles(0.05), [1, 1]])
    variances = np.linalg.solve(weights, np.square([margin, error])).clip(0)

    def excess(p: float) -> float:
        return float(squared_quantiles(p) @ variances - lead.score**2)

    if excess(1) >= 0:
        return 1.0
    return float(optimize.brentq(excess, LEAST_P, 1)) if excess(LEAST_P) > 0 else LEAST_P


def _seed_noise(scores: Floats, tail: float) -> tuple[float, float]:
    """The standard error of a gap between two contenders' means, and its margin."""
    contenders, seeds = scores.shape
    error = math.sqrt(2 * _residual_variance(scores) / seeds)
    return error, error * stats.t.isf(tail, (contenders - 1) * (seeds - 1))


def _lead(difference: float, margins: Sequence[float], errors: Sequence[float]) -> Lead:
    margin = math.hypot(*margins)
    detectable = margin + stats.norm.ppf(POWER) * math.hypot(*errors)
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
