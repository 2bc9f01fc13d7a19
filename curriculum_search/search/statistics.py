"""How sure a lead is, given seed noise and the choice of sentences."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
RESAMPLES = 1000
POWER = 0.8


@dataclass(frozen=True)
class Lead:
    bleu: float
    low: float
    high: float
    detectable: float
    """A true lead of this size would have been found four times in five."""

    @property
    def clear(self) -> bool:
        return self.low > 0


def bleu_from_counts(counts: Floats) -> Floats:
    """Corpus BLEU from [..., 10]: both lengths, then matches and totals of the 1- to 4-grams."""
    written, reference = np.maximum(counts[..., 0], 1), counts[..., 1]
    matches, totals = counts[..., 2:6], np.maximum(counts[..., 6:], 1)
    # sacreBLEU's default smoothing: each order with no match counts for half of the last.
    matches = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=-1))
    brevity = np.minimum(1 - reference / written, 0)
    return np.asarray(100 * np.exp(brevity + np.log(matches / totals).mean(-1)))


def resampled_means(counts: Floats) -> Floats:
    """Each contender's BLEU, averaged over seeds, on the same resamples of the sentences.

    [contenders, seeds, sentences, 10] → [contenders, resamples] (the paired bootstrap; Koehn 2004)
    """
    sentences = counts.shape[2]
    times = np.random.default_rng(0).multinomial(sentences, [1 / sentences] * sentences, RESAMPLES)
    return np.asarray(bleu_from_counts(times.astype(float) @ counts).mean(axis=1))


def lead(scores: Floats, winner: int, other: int, sentence_variance: float) -> Lead:
    """The winner's lead with a 95% interval. `scores` is [contenders, seeds].

    Seed noise is pooled over all contenders, after taking out what each seed does to all of them.
    The interval is widened (Bonferroni) because any of the others could have been the winner.
    """
    contenders, seeds = scores.shape
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    freedom = (contenders - 1) * (seeds - 1)
    seed_variance = max(2 * float((residuals**2).sum()) / freedom / seeds, 1e-12)
    variance = seed_variance + sentence_variance
    satterthwaite = freedom * (variance / seed_variance) ** 2
    critical = stats.t.isf(min(0.025, 0.05 / (contenders - 1)), satterthwaite)
    difference, error = float(scores[winner].mean() - scores[other].mean()), variance**0.5
    margin, detectable = critical * error, (critical + stats.norm.ppf(POWER)) * error
    return Lead(
        difference, float(difference - margin), float(difference + margin), float(detectable)
    )
