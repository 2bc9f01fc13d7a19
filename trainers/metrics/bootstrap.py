"""A metric's score, and its scores on resampled sentences (Koehn 2004)."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from trainers.caching import cached_property
from trainers.metrics import Metric, References
from trainers.plugins import bad_return_error, plugin_errors

NUM_RESAMPLES = 1000
SACREBLEU_SEED = 12345


class CorpusStatistics:
    def __init__(
        self,
        kind: type[Metric],
        tokenizer: str,
        sources: Sequence[str],
        translations: Sequence[str],
        references: References,
    ) -> None:
        with plugin_errors(kind.statistics):
            metric = kind(tokenizer)
            found = metric.statistics_against_all(sources, translations, references)
        self._metric, self._statistics = metric, _as_table(found, len(sources), metric)

    def score(self) -> float:
        return self._score(self._statistics.sum(0))

    def resampled(self) -> list[float]:
        """Every system gets the same resamples, so that their differences are paired."""
        return list(map(self._score, _resamples(len(self._statistics)) @ self._statistics))

    @cached_property
    def sacrebleu_resampled_scores(self) -> list[float]:
        """On the very resamples of its `--paired-bs`, so that a reviewer gets our p-value."""
        count = len(self._statistics)
        draws = np.random.default_rng(SACREBLEU_SEED).choice(count, (NUM_RESAMPLES, count))
        return [self._score(self._statistics[drawn].sum(0)) for drawn in draws]

    def _score(self, totals: NDArray[np.float64]) -> float:
        with plugin_errors(self._metric.score):
            score = self._metric.score(totals.tolist(), len(self._statistics))
        if not (isinstance(score, int | float | np.number) and np.isfinite(score)):
            raise bad_return_error(self._metric.score, f"gave {score!r}, and should give a number")
        return float(score)


def paired_p_value(own: Sequence[CorpusStatistics], other: Sequence[CorpusStatistics]) -> float:
    """The chance of so large a gap between two systems' means from the choice of sentences alone.

    For one run each, it is sacreBLEU's test, but that it gives 1 for the same translations.
    """
    gap = np.mean([m.score() for m in own]) - np.mean([m.score() for m in other])
    first, second = (
        np.mean([m.sacrebleu_resampled_scores for m in runs], axis=0) for runs in (own, other)
    )
    return bootstrap_p_value(float(gap), first - second)


def bootstrap_p_value(gap: float, resampled_gaps: NDArray[np.float64]) -> float:
    """The p of sacreBLEU's `--paired-bs`. It is in effect one-sided, so 0.025 is its 5% level."""
    sizes = np.abs(resampled_gaps)
    return float((1 + np.sum(sizes - sizes.mean() >= abs(gap))) / (1 + len(sizes)))


def _as_table(found: object, sentences: int, metric: Metric) -> NDArray[np.float64]:
    try:
        table = np.array(found, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        table = np.array([])
    if len(table) != sentences or not table.size or not np.isfinite(table).all():
        problem = f"should give finite numbers for each of the {sentences:,} sentences"
        raise bad_return_error(metric.statistics, problem)
    return table.reshape(sentences, -1)


@cache
def _resamples(sentences: int) -> NDArray[np.float64]:
    """How often each sentence is drawn. [RESAMPLES, sentences]"""
    chances = [1 / sentences] * sentences
    return np.random.default_rng(0).multinomial(sentences, chances, NUM_RESAMPLES).astype(float)
