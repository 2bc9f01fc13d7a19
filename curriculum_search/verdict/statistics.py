"""How sure a lead is, given seed noise and the choice of sentences, and when to add more seeds."""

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
LEAST_P = 1e-9
MIN_SENTENCES = 30
"""The smallest set on which a lead is tested, chosen by `benchmarks.simulate_paired_tests`."""
SENTENCES_PER_DEGREE_OF_FREEDOM = 4
"""Differences between translations have heavy tails, which make their variance less certain. This
is Satterthwaite's approximation for a kurtosis of 9, and was chosen by the same simulation."""
MIN_DEGREES_OF_FREEDOM = 2
"""For the estimate of seed noise. With one, a 95% interval is 25 standard errors wide."""


@dataclass(frozen=True)
class Lead:
    """A difference of mean scores, with its 95% interval. An untested lead's is unbounded."""

    score: float
    low: float = -math.inf
    high: float = math.inf
    detectable: float = math.inf
    """A true lead of this size would have been found four times in five."""
    seeds_needed: int | None = None
    """The seeds that a test needs, if there were fewer."""
    sentences_needed: int | None = None
    """The sentences that a test needs, if there were fewer."""

    @property
    def is_tested(self) -> bool:
        return not (self.seeds_needed or self.sentences_needed)

    @property
    def requirement(self) -> str:
        """What an untested lead lacks, such as `a test needs at least 3 seeds`."""
        needed = {"seeds": self.seeds_needed, "sentences": self.sentences_needed}
        amounts = " and ".join(f"{count} {unit}" for unit, count in needed.items() if count)
        return f"a test needs at least {amounts}"

    @property
    def is_clear_gain(self) -> bool:
        return self.low > 0

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def standard_error(self) -> float:
        return float((self.detectable - (self.high - self.score)) / _quantile(1 - POWER))

    @property
    def interval(self) -> str:
        return f"{self.low:+.2f} to {self.high:+.2f}"

    def as_record(self) -> dict[str, Any]:
        """The fields that differ from their defaults, from which `Lead(**record)` restores it."""
        return {name: value for name, value in self.as_json().items() if value is not None}

    def as_json(self) -> dict[str, Any]:
        unbounded = {} if self.is_tested else dict.fromkeys(("low", "high", "detectable"))
        return asdict(self) | unbounded


class TailProbabilities(NamedTuple):
    """The chance, on one side, that each kind of noise may carry a lead out of its interval."""

    seeds: float
    sentences: float

    @classmethod
    def of_winner(
        cls, contenders: int, tried: int, rivals: int = 1, looks: int = 1
    ) -> "TailProbabilities":
        """For a winner's leads over so many `rivals` (Bonferroni). Any contender could have won by
        luck with the fresh seeds, at any look. Any of the `tried` could have by luck with the
        sentences, which stay the same."""
        chances = (contenders - 1) * looks, max(tried, contenders) - 1
        return cls(*(min(0.025, 0.05 / rivals / count) for count in chances))

    @classmethod
    def of_pairs(cls, pairs: int) -> "TailProbabilities":
        """For pairs that were fixed before the scores were seen. Their intervals hold together."""
        return cls(tail := 0.025 / max(pairs, 1), tail)


def sentence_variance(resampled: FloatArray) -> float:
    """How much the gap between the first two would vary with other sentences, seeds aside.

    By the paired bootstrap (Koehn 2004), from [contenders, seeds, resamples]. Part of what that
    finds is one seed's luck with one sentence, which seed noise covers, so it is taken out.
    """
    variance, seeds = (resampled[0] - resampled[1]).mean(axis=0).var(), resampled.shape[1]
    if seeds > 1:
        centred = resampled - resampled.mean(axis=2, keepdims=True)
        variance -= 2 * _residual_variance(centred).mean() / seeds
    return max(float(variance), 0)


def estimate_lead(scores: FloatArray, sentence_variance: float, tails: TailProbabilities) -> Lead:
    """The first one's lead over the second, with a 95% interval. `scores` is [contenders, seeds].

    Seed noise is pooled with that of any further contenders. One seed covers only the sentences.
    """
    (contenders, seeds), errors = scores.shape, [math.sqrt(sentence_variance)]
    quantiles = [_quantile(tails.sentences)]
    if seeds > 1:
        errors.append(math.sqrt(2 * _residual_variance(scores) / seeds))
        quantiles.append(_quantile(tails.seeds, (contenders - 1) * (seeds - 1)))
    gap, margin = scores[0].mean() - scores[1].mean(), math.hypot(*np.multiply(errors, quantiles))
    detectable = margin + _quantile(1 - POWER) * math.hypot(*errors)
    return Lead(float(gap), float(gap - margin), float(gap + margin), float(detectable))


def small_sample_factor(sentences: int, tail: float) -> float:
    """The factor on a bootstrap variance that turns its normal interval into Student's.

    The bootstrap underestimates a variance by (n - 1) / n, and its estimate is itself uncertain.
    """
    freedom = sentences / SENTENCES_PER_DEGREE_OF_FREEDOM
    widening = _quantile(tail, freedom) / _quantile(tail)
    return sentences / (sentences - 1) * widening**2


def paired_test(
    scores: FloatArray,
    resampled: FloatArray,
    sentences: int,
    tails: TailProbabilities,
    covers_seeds: bool = True,
) -> Lead:
    """The first contender's lead over the second, untested if the data are too few for a test.

    `scores` is [contenders, seeds], and `resampled` is [contenders, seeds, resamples]. Without
    `covers_seeds`, the test is of two given sets of translations, so one seed is enough.
    """
    contenders, seeds = scores.shape
    min_seeds = 1 + math.ceil(MIN_DEGREES_OF_FREEDOM / (contenders - 1))
    are_identical = np.array_equal(resampled[0], resampled[1])
    lacks_seeds = covers_seeds and seeds < min_seeds and not are_identical
    lacks_sentences = sentences < MIN_SENTENCES
    if lacks_seeds or lacks_sentences:
        return Lead(
            float(scores[0].mean() - scores[1].mean()),
            seeds_needed=min_seeds if lacks_seeds else None,
            sentences_needed=MIN_SENTENCES if lacks_sentences else None,
        )
    variance = sentence_variance(resampled) * small_sample_factor(sentences, tails.sentences)
    return estimate_lead(scores, variance, tails)


def margin_of_error(seeds: int, groups: Sequence[Sequence[float]]) -> float:
    """Half the 95% interval of a mean over so many seeds, with the noise pooled over `groups`."""
    freedom = sum(len(own) - 1 for own in groups)
    variance = sum(np.var(own) * len(own) for own in groups) / freedom
    return float(stats.t.isf(0.025, freedom) * math.sqrt(variance / seeds))


def p_value(lead: Lead, num_contenders: int, num_seeds: int, num_leads: int) -> float:
    """The p of the test behind a lead with `Tails.of_pairs`: under 0.05 just when its interval
    excludes zero. Seed noise was pooled over so many `num_contenders`."""
    if not lead.detectable:
        return float(not lead.score)
    if num_seeds == 1:
        p = 2 * num_leads * stats.norm.sf(abs(lead.score) / lead.standard_error)
        return float(np.clip(p, LEAST_P, 1))

    def squared_quantiles(p: float) -> FloatArray:
        tail = p / 2 / num_leads
        return np.square(
            [stats.t.isf(tail, (num_contenders - 1) * (num_seeds - 1)), stats.norm.isf(tail)]
        )

    # A stored lead has no variances of seeds and sentences, but its two widths determine them.
    margin, error = lead.high - lead.score, lead.standard_error
    weights = np.array([squared_quantiles(0.05), [1, 1]])
    variances = np.linalg.solve(weights, np.square([margin, error])).clip(0)

    def excess(p: float) -> float:
        return float(squared_quantiles(p) @ variances - lead.score**2)

    if excess(1) >= 0:
        return 1.0
    return float(optimize.brentq(excess, LEAST_P, 1)) if excess(LEAST_P) > 0 else LEAST_P


@cache
def _quantile(tail: float, degrees_of_freedom: float = math.inf) -> float:
    """The value that Student's t, or by default the standard normal, exceeds with this chance."""
    return float(stats.t.isf(tail, degrees_of_freedom))


def _residual_variance(scores: FloatArray) -> FloatArray:
    """The variance of one run in [contenders, seeds, ...], pooled over the contenders, beyond what
    its contender and its seed account for."""
    contenders, seeds = scores.shape[:2]
    centred = scores - scores.mean(axis=0)
    residuals = centred - centred.mean(axis=1, keepdims=True)
    return np.asarray((residuals**2).sum(axis=(0, 1)) / ((contenders - 1) * (seeds - 1)))


C = TypeVar("C")
"""A contender."""

HOPE_PER_SEED = 0.4
"""A lead of fewer standard errors than this, for each seed so far, would hardly become clear."""


def shared_seeds(by_seed: Mapping[C, Collection[int]], group: Iterable[C]) -> list[int]:
    """The seeds that every contender of the group has."""
    return sorted(set.intersection(*(set(by_seed[contender]) for contender in group)))


def maximin_winner(scores: Mapping[C, Mapping[int, float]], seeds_given: Mapping[C, int]) -> C:
    """The best of the contenders that were given the most seeds. The others have dropped out.

    Each pair is compared on the seeds that both have, and the leader is the contender whose worst
    lead is largest. When no run is missing, that is the one with the best mean.
    """
    most = max(seeds_given[contender] for contender in scores)
    remaining = [contender for contender in scores if seeds_given[contender] == most]

    def worst_lead(contender: C) -> float:
        leads = [
            fmean(scores[contender][seed] - scores[rival][seed] for seed in seeds)
            for rival in remaining
            if rival != contender and (seeds := shared_seeds(scores, (contender, rival)))
        ]
        return min(leads, default=0)

    return max(remaining, key=worst_lead)


def pooled_contenders_and_seeds(
    by_seed: Mapping[C, Collection[int]], group: Sequence[C]
) -> tuple[list[C], list[int]]:
    """The contenders of a group that have every seed that its first two share, and those seeds."""
    seeds = shared_seeds(by_seed, group[:2])
    return [contender for contender in group if set(seeds) <= set(by_seed[contender])], seeds


def next_seed_counts(
    seeds: Mapping[C, int],
    winner: C,
    leads: Mapping[C, Lead],
    looks: Sequence[int],
    runners_up: Collection[C] = (),
) -> dict[C, int]:
    """The seeds that contenders need for the next look. Empty once the final is settled.

    `leads` are the winner's. No look is taken just to settle a lead over one of `runners_up`.
    """
    wanted = {}
    for rival, lead in leads.items():
        later = [look for look in looks if look > seeds[rival]]
        if lead.score < 0 and seeds[rival] < seeds[winner]:  # it dropped out behind another leader
            wanted[rival] = seeds[winner]
        elif rival in runners_up or lead.is_clear_gain or lead.sentences_needed:
            continue
        elif later and (lead.seeds_needed or _may_become_clear(lead, seeds[rival])):
            wanted[rival] = later[0]
    return {winner: max(wanted.values()), **wanted} if wanted else {}


def _may_become_clear(lead: Lead, seeds: int) -> bool:
    return lead.score > HOPE_PER_SEED * seeds * lead.standard_error
