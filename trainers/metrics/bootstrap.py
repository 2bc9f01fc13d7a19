"""Bootstrap resampling of a metric over sentences, and the paired test (Koehn 2004)."""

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
    """One system's per-sentence statistics under a metric, from which its scores are computed."""

    def __init__(
        self,
        metric_type: type[Metric],
        tokenizer: str,
        sources: Sequence[str],
        translations: Sequence[str],
        references: References,
    ) -> None:
        with plugin_errors(metric_type.statistics):
            metric = metric_type(tokenizer)
            statistics = metric.statistics_against_all(sources, translations, references)
        self._metric = metric
        self._statistics = _statistics_array(statistics, len(sources), metric)

    def score(self) -> float:
        """Return the score of the whole corpus."""
        return self._score(self._statistics.sum(0))

    def resampled(self) -> list[float]:
        """Return the score of each bootstrap resample. All systems share these, so are paired."""
        return list(map(self._score, _resample_counts(len(self._statistics)) @ self._statistics))

    @cached_property
    def sacrebleu_resampled_scores(self) -> list[float]:
        """The scores on the resamples of sacreBLEU's `--paired-bs`, to reproduce its p-value."""
        num_sentences = len(self._statistics)
        resamples = np.random.default_rng(SACREBLEU_SEED).choice(
            num_sentences, (NUM_RESAMPLES, num_sentences)
        )
        return [self._score(self._statistics[indices].sum(0)) for indices in resamples]

    def _score(self, totals: NDArray[np.float64]) -> float:
        """Return the metric's score for summed statistics, checking that it is a finite number."""
        with plugin_errors(self._metric.score):
            score = self._metric.score(totals.tolist(), len(self._statistics))
        if not (isinstance(score, int | float | np.number) and np.isfinite(score)):
            raise bad_return_error(self._metric.score, f"gave {score!r}, and should give a number")
        return float(score)


def paired_p_value(
    runs: Sequence[CorpusStatistics], other_runs: Sequence[CorpusStatistics]
) -> float:
    """Return the paired bootstrap's p-value for the difference of two systems' mean scores.

    It covers only the choice of sentences. With one run each it is sacreBLEU's test, except that
    identical translations give 1.
    """
    mean = np.mean([run.score() for run in runs])
    other_mean = np.mean([run.score() for run in other_runs])
    resampled = np.mean([run.sacrebleu_resampled_scores for run in runs], axis=0)
    other_resampled = np.mean([run.sacrebleu_resampled_scores for run in other_runs], axis=0)
    return bootstrap_p_value(float(mean - other_mean), resampled - other_resampled)


def bootstrap_p_value(difference: float, resampled_differences: NDArray[np.float64]) -> float:
    """Return the p-value of a score difference, as sacreBLEU's `--paired-bs` computes it.

    That test is in effect one-sided, so 0.025 is its 5% level.
    """
    magnitudes = np.abs(resampled_differences)
    return float(
        (1 + np.sum(magnitudes - magnitudes.mean() >= abs(difference))) / (1 + len(magnitudes))
    )


def _statistics_array(
    statistics: object, num_sentences: int, metric: Metric
) -> NDArray[np.float64]:
    """Validate a metric's statistics and return them as [num_sentences, num_statistics]."""
    try:
        array = np.array(statistics, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        array = np.array([])
    if len(array) != num_sentences or not array.size or not np.isfinite(array).all():
        problem = f"should give finite numbers for each of the {num_sentences:,} sentences"
        raise bad_return_error(metric.statistics, problem)
    return array.reshape(num_sentences, -1)


@cache
def _resample_counts(num_sentences: int) -> NDArray[np.float64]:
    """Return how often each resample draws each sentence, as [NUM_RESAMPLES, num_sentences]."""
    probabilities = [1 / num_sentences] * num_sentences
    return (
        np.random.default_rng(0)
        .multinomial(num_sentences, probabilities, NUM_RESAMPLES)
        .astype(float)
    )
