"""How sure a lead is, given seed noise and the choice of sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
    def standard_error(self) -> float:
        return float((self.detectable - (self.high - self.score)) / stats.norm.ppf(POWER))

    @property
    def interval(self) -> str:
        return f"{self.low:+.2f} to {self.high:+.2f}"


class Tails(NamedTuple):
    """The chance, on one side, that each kind of noise may carry a lead out of its interval."""

    seeds: float
    sentences: float

    @classmethod
    def of_winner(cls, contenders: int, tried: int, rivals: int = 1, looks: int = 1) -> "Tails":
        """For a winner's leads over so many `rivals` (Bonferroni). Any contender could have won by
        luck with the fresh seeds, at any look. Any of the `tried` could have by luck with the
        sentences, which stay the same."""
        chances = (contenders - 1) * looks, max(tried, contenders) - 1
        return cls(*(min(0.025, 0.05 / rivals / count) for count in chances))

    @classmethod
    def of_pairs(cls, pairs: int) -> "Tails":
        """For pairs that were fixed before the scores were seen. Their intervals hold together."""
        return cls(tail := 0.025 / max(pairs, 1), tail)


def sentence_variance(resampled: Floats) -> float:
    """How much the gap between the first two would vary with other sentences, seeds aside.

    By the paired bootstrap (Koehn 2004), from [contenders, seeds, resamples]. Part of what that
    finds is one seed's luck with one sentence, which seed noise covers, so it is taken out.
    """
    variance, seeds = (resampled[0] - resampled[1]).mean(axis=0).var(), resampled.shape[1]
    if seeds > 1:
        centred = resampled - resampled.mean(axis=2, keepdims=True)
        variance -= 2 * _residual_variance(centred).mean() / seeds
    return max(float(variance), 0)


def lead(scores: Floats, sentence_variance: float, tails: Tails) -> Lead:
    """The first one's lead over the second, with a 95% interval. `scores` is [contenders, seeds].

    Seed noise is pooled with that of any further contenders. One seed covers only the sentences.
    """
    (contenders, seeds), errors = scores.shape, [math.sqrt(sentence_variance)]
    quantiles = [stats.norm.isf(tails.sentences)]
    if seeds > 1:
        errors.append(math.sqrt(2 * _residual_variance(scores) / seeds))
        quantiles.append(stats.t.isf(tails.seeds, (contenders - 1) * (seeds - 1)))
    gap, margin = scores[0].mean() - scores[1].mean(), math.hypot(*np.multiply(errors, quantiles))
    detectable = margin + stats.norm.ppf(POWER) * math.hypot(*errors)
    return Lead(*map(float, (gap, gap - margin, gap + margin, detectable)))


def mean_margin(seeds: int, groups: Sequence[Sequence[float]]) -> float:
    """Half the 95% interval of a mean over so many seeds, with the noise pooled over `groups`."""
    freedom = sum(len(own) - 1 for own in groups)
    variance = sum(np.var(own) * len(own) for own in groups) / freedom
    return float(stats.t.isf(0.025, freedom) * math.sqrt(variance / seeds))


def p_value(lead: Lead, contenders: int, seeds: int, leads: int) -> float:
    """The p of the test behind a lead with `Tails.of_pairs`: under 0.05 just when its interval
    excludes zero. Seed noise was pooled over so many `contenders`, on several seeds."""
    if not lead.detectable:
        return float(not lead.score)

    def squared_quantiles(p: float) -> Floats:
        tail = p / 2 / leads
        return np.square([stats.t.isf(tail, (contenders - 1) * (seeds - 1)), stats.norm.isf(tail)])

    # A stored lead has no variances of seeds and sentences, but its two widths determine them.
    margin, error = lead.high - lead.score, lead.standard_error
    weights = np.array([squared_quantiles(0.05), [1, 1]])
    variances = np.linalg.solve(weights, np.square([margin, error])).clip(0)

    def excess(p: float) -> float:
        return float(squared_quantiles(p) @ variances - lead.score**2)

    if excess(1) >= 0:
        return 1.0
    return float(optimize.brentq(excess, LEAST_P, 1)) if excess(LEAST_P) > 0 else LEAST_P


def _residual_variance(scores: Floats) -> Floats:
    """The variance of one run in [contenders, seeds, ...], pooled over the contenders, beyond what
    its contender and its seed account for."""
    contenders, seeds = scores.shape[:2]
    centred = scores - scores.mean(axis=0)
    residuals = centred - centred.mean(axis=1, keepdims=True)
    return np.asarray((residuals**2).sum(axis=(0, 1)) / ((contenders - 1) * (seeds - 1)))
