"""Confidence intervals for score differences, and the sequential rule for adding seeds.

*Contenders* are the systems being compared, each trained on several seeds. A *lead* is one
contender's mean score minus another's. Its interval covers two sources of variance: the training
seed, and the choice of evaluation sentences.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

FloatArray = NDArray[np.float64]
POWER = 0.8
"""The statistical power at which the minimum detectable effect is reported."""
MIN_P_VALUE = 1e-9
MIN_SENTENCES = 30
"""The smallest set on which a lead is tested, chosen by `benchmarks.simulate_paired_tests`."""
SENTENCES_PER_DEGREE_OF_FREEDOM = 4
"""Differences between translations have heavy tails, which make their variance less certain. This
is Satterthwaite's approximation for a kurtosis of 9, and was chosen by the same simulation."""
MIN_DEGREES_OF_FREEDOM = 2
"""The minimum for estimating seed noise. With one, a 95% interval is 25 standard errors wide."""


@dataclass(frozen=True)
class Lead:
    """A difference of mean scores, with a 95% confidence interval that is unbounded if untested."""

    score: float
    low: float = -math.inf
    high: float = math.inf
    detectable: float = math.inf
    """The minimum detectable effect: a true lead that the test finds with probability `POWER`."""
    seeds_needed: int | None = None
    """The seeds that a test needs, if there were fewer."""
    sentences_needed: int | None = None
    """The sentences that a test needs, if there were fewer."""

    @property
    def is_tested(self) -> bool:
        """Whether there were enough seeds and sentences for a significance test."""
        return not (self.seeds_needed or self.sentences_needed)

    @property
    def requirement(self) -> str:
        """A clause on what an untested lead lacks, such as `a test needs at least 3 seeds`."""
        needed = {"seeds": self.seeds_needed, "sentences": self.sentences_needed}
        amounts = " and ".join(f"{count} {unit}" for unit, count in needed.items() if count)
        return f"a test needs at least {amounts}"

    @property
    def is_clear_gain(self) -> bool:
        """Whether the lead is significantly above zero."""
        return self.low > 0

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def standard_error(self) -> float:
        """The standard error, recovered from `detectable` and the interval's half-width."""
        return float((self.detectable - (self.high - self.score)) / _upper_quantile(1 - POWER))

    @property
    def interval(self) -> str:
        """The confidence interval as text, such as `-0.10 to +0.52`."""
        return f"{self.low:+.2f} to {self.high:+.2f}"

    def as_record(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, for storing and `Lead(**record)`."""
        return {name: value for name, value in self.as_json().items() if value is not None}

    def as_json(self) -> dict[str, Any]:
        """Return every field, with None for the infinite ones of an untested lead."""
        unbounded = {} if self.is_tested else dict.fromkeys(("low", "high", "detectable"))
        return asdict(self) | unbounded


class TailProbabilities(NamedTuple):
    """The one-sided significance level for each source of variance, after Bonferroni correction."""

    seeds: float
    sentences: float

    @classmethod
    def of_winner(
        cls, num_contenders: int, num_tried: int, num_leads: int = 1, num_analyses: int = 1
    ) -> "TailProbabilities":
        """Return the levels for `num_leads` leads of a winner that was picked by its score.

        Any contender could have won by luck with the fresh seeds, at any of `num_analyses` interim
        analyses. Any of the `num_tried` searched samples could have won by luck with the
        sentences, which stay the same.
        """
        seed_comparisons = (num_contenders - 1) * num_analyses
        sentence_comparisons = max(num_tried, num_contenders) - 1
        return cls(
            seeds=min(0.025, 0.05 / num_leads / seed_comparisons),
            sentences=min(0.025, 0.05 / num_leads / sentence_comparisons),
        )

    @classmethod
    def of_pairs(cls, num_pairs: int) -> "TailProbabilities":
        """Return the levels for simultaneous intervals of pairs fixed before scores were seen."""
        tail = 0.025 / max(num_pairs, 1)
        return cls(seeds=tail, sentences=tail)


def sentence_variance(resampled: FloatArray) -> float:
    """Return the variance of the first contender's lead over the second, across sentence sets.

    It is estimated by the paired bootstrap (Koehn 2004) from `resampled`, the scores as
    [contenders, seeds, resamples]. The interaction of seeds with sentences is subtracted, since
    seed noise already covers it.
    """
    variance = (resampled[0] - resampled[1]).mean(axis=0).var()
    num_seeds = resampled.shape[1]
    if num_seeds > 1:
        centred = resampled - resampled.mean(axis=2, keepdims=True)
        variance -= 2 * _residual_variance(centred).mean() / num_seeds
    return max(float(variance), 0)


def estimate_lead(scores: FloatArray, sentence_variance: float, tails: TailProbabilities) -> Lead:
    """Return the first contender's lead over the second. `scores` is [contenders, seeds].

    The 95% margin adds in quadrature a normal margin for the sentences and Student's t margin for
    the seeds, whose noise is pooled over all contenders. With one seed, it covers only sentences.
    """
    num_contenders, num_seeds = scores.shape
    standard_errors = [math.sqrt(sentence_variance)]
    quantiles = [_upper_quantile(tails.sentences)]
    if num_seeds > 1:
        standard_errors.append(math.sqrt(2 * _residual_variance(scores) / num_seeds))
        quantiles.append(_upper_quantile(tails.seeds, (num_contenders - 1) * (num_seeds - 1)))
    difference = scores[0].mean() - scores[1].mean()
    margin = math.hypot(*np.multiply(standard_errors, quantiles))
    detectable = margin + _upper_quantile(1 - POWER) * math.hypot(*standard_errors)
    return Lead(
        score=float(difference),
        low=float(difference - margin),
        high=float(difference + margin),
        detectable=float(detectable),
    )


def small_sample_factor(num_sentences: int, tail: float) -> float:
    """Return the factor on a bootstrap variance that turns its normal interval into Student's.

    The bootstrap underestimates a variance by (n - 1) / n, and its estimate is itself uncertain.
    `tail` is the interval's one-sided significance level.
    """
    degrees_of_freedom = num_sentences / SENTENCES_PER_DEGREE_OF_FREEDOM
    widening = _upper_quantile(tail, degrees_of_freedom) / _upper_quantile(tail)
    return num_sentences / (num_sentences - 1) * widening**2


def paired_test(
    scores: FloatArray,
    resampled: FloatArray,
    num_sentences: int,
    tails: TailProbabilities,
    covers_seeds: bool = True,
) -> Lead:
    """Return the first contender's lead over the second; untested if there are too few data.

    `scores` is [contenders, seeds], and `resampled`, the bootstrap scores, is [contenders, seeds,
    resamples]. Without `covers_seeds`, the test is of two given sets of translations, so one seed
    is enough.
    """
    num_contenders, num_seeds = scores.shape
    min_seeds = 1 + math.ceil(MIN_DEGREES_OF_FREEDOM / (num_contenders - 1))
    are_identical = np.array_equal(resampled[0], resampled[1])
    lacks_seeds = covers_seeds and num_seeds < min_seeds and not are_identical
    lacks_sentences = num_sentences < MIN_SENTENCES
    if lacks_seeds or lacks_sentences:
        return Lead(
            float(scores[0].mean() - scores[1].mean()),
            seeds_needed=min_seeds if lacks_seeds else None,
            sentences_needed=MIN_SENTENCES if lacks_sentences else None,
        )
    variance = sentence_variance(resampled) * small_sample_factor(num_sentences, tails.sentences)
    return estimate_lead(scores, variance, tails)


def margin_of_error(num_seeds: int, groups: Sequence[Sequence[float]]) -> float:
    """Return the half-width of the 95% t interval of a mean over `num_seeds` seeds.

    The variance is pooled over `groups`, each of which has one system's score on each of its seeds.
    """
    degrees_of_freedom = sum(len(scores) - 1 for scores in groups)
    variance = sum(np.var(scores) * len(scores) for scores in groups) / degrees_of_freedom
    return float(stats.t.isf(0.025, degrees_of_freedom) * math.sqrt(variance / num_seeds))


def p_value(lead: Lead, num_contenders: int, num_seeds: int, num_leads: int) -> float:
    """Return a lead's Bonferroni-adjusted p-value, by inverting its confidence interval.

    The lead is one of `num_leads` measured with `TailProbabilities.of_pairs`, with seed noise
    pooled over `num_contenders`. The p-value is under 0.05 exactly when the interval excludes zero.
    """
    if not lead.detectable:
        return 0.0 if lead.score else 1.0
    if num_seeds == 1:
        p = 2 * num_leads * stats.norm.sf(abs(lead.score) / lead.standard_error)
        return float(np.clip(p, MIN_P_VALUE, 1))

    def squared_quantiles(p: float) -> FloatArray:
        """Return the squared critical values at level `p`, for the seeds and the sentences."""
        tail = p / 2 / num_leads
        return np.square(
            [stats.t.isf(tail, (num_contenders - 1) * (num_seeds - 1)), stats.norm.isf(tail)]
        )

    # A stored lead has no variances of seeds and sentences, but its two widths determine them.
    margin = lead.high - lead.score
    weights = np.array([squared_quantiles(0.05), [1, 1]])
    variances = np.linalg.solve(weights, np.square([margin, lead.standard_error])).clip(0)

    def excess(p: float) -> float:
        """Return the squared margin at level `p`, minus the squared lead."""
        return float(squared_quantiles(p) @ variances - lead.score**2)

    if excess(1) >= 0:
        return 1.0
    return (
        float(optimize.brentq(excess, MIN_P_VALUE, 1)) if excess(MIN_P_VALUE) > 0 else MIN_P_VALUE
    )


@cache
def _upper_quantile(tail: float, degrees_of_freedom: float = math.inf) -> float:
    """Return the value that Student's t, by default the normal, exceeds with probability `tail`."""
    return float(stats.t.isf(tail, degrees_of_freedom))


def _residual_variance(scores: FloatArray) -> FloatArray:
    """Return the residual mean square of a two-way ANOVA of `scores`, [contenders, seeds, ...].

    It is the variance of one run beyond the effects of its contender and its seed. Shape: [...].
    """
    num_contenders, num_seeds = scores.shape[:2]
    centred = scores - scores.mean(axis=0)
    residuals = centred - centred.mean(axis=1, keepdims=True)
    return np.asarray((residuals**2).sum(axis=(0, 1)) / ((num_contenders - 1) * (num_seeds - 1)))


Contender = TypeVar("Contender")

FUTILITY_Z_PER_SEED = 0.4
"""The futility bound: a lead with a z-score under this times its seeds gets no further seeds."""


def shared_seeds(
    seeds_by_contender: Mapping[Contender, Collection[int]], group: Iterable[Contender]
) -> list[int]:
    """Return the seeds that every contender of the group has, sorted."""
    return sorted(set.intersection(*(set(seeds_by_contender[contender]) for contender in group)))


def maximin_winner(
    scores: Mapping[Contender, Mapping[int, float]], seed_counts: Mapping[Contender, int]
) -> Contender:
    """Return the contender whose worst lead is largest. `scores` is by contender and then seed.

    Only those with the highest `seed_counts` compete, as the others have dropped out. Each pair is
    compared on the seeds that both have. When no run is missing, the best mean wins.
    """
    max_seeds = max(seed_counts[contender] for contender in scores)
    remaining = [contender for contender in scores if seed_counts[contender] == max_seeds]

    def worst_lead(contender: Contender) -> float:
        leads = []
        for rival in remaining:
            seeds = shared_seeds(scores, (contender, rival))
            if rival != contender and seeds:
                leads.append(fmean(scores[contender][seed] - scores[rival][seed] for seed in seeds))
        return min(leads, default=0)

    return max(remaining, key=worst_lead)


def pooled_contenders_and_seeds(
    seeds_by_contender: Mapping[Contender, Collection[int]], group: Sequence[Contender]
) -> tuple[list[Contender], list[int]]:
    """Return the group's contenders that have every seed its first two share, and those seeds."""
    seeds = shared_seeds(seeds_by_contender, group[:2])
    pooled = [contender for contender in group if set(seeds) <= set(seeds_by_contender[contender])]
    return pooled, seeds


def next_seed_counts(
    seed_counts: Mapping[Contender, int],
    winner: Contender,
    leads: Mapping[Contender, Lead],
    analysis_seed_counts: Sequence[int],
    runners_up: Collection[Contender] = (),
) -> dict[Contender, int]:
    """Return the number of seeds that each continuing contender needs for the next analysis.

    This is a group-sequential design with stopping for efficacy and for futility, and with an
    interim analysis at each of `analysis_seed_counts`. The result is empty once all is settled.
    `seed_counts` are the seeds so far, and `leads` are the winner's, by rival. No analysis is added
    just to settle a lead over one of `runners_up`.
    """
    next_counts = {}
    for rival, lead in leads.items():
        later_counts = [count for count in analysis_seed_counts if count > seed_counts[rival]]
        if lead.score < 0 and seed_counts[rival] < seed_counts[winner]:
            # The rival dropped out behind an earlier leader, and now catches up.
            next_counts[rival] = seed_counts[winner]
        elif rival in runners_up or lead.is_clear_gain or lead.sentences_needed:
            continue
        elif later_counts and (lead.seeds_needed or _may_become_clear(lead, seed_counts[rival])):
            next_counts[rival] = later_counts[0]
    return {winner: max(next_counts.values()), **next_counts} if next_counts else {}


def _may_become_clear(lead: Lead, num_seeds: int) -> bool:
    """Return whether a lead is above the futility bound, so more seeds may make it significant."""
    return lead.score > FUTILITY_Z_PER_SEED * num_seeds * lead.standard_error
