"""Recipes that were each trained on the same seeds: their means and leads, with 95% intervals."""

from typing import Any

import numpy as np
from scipy import stats

from curriculum_search.verdict.statistics import (
    Lead,
    TailProbabilities,
    estimate_lead,
    sentence_variance,
)
from trainers.data.dataset import Dataset
from trainers.metrics import BLEU
from trainers.metrics.bootstrap import CorpusStatistics


class Comparison:
    def __init__(self, runs: list[list[dict[str, Any]]], dataset: Dataset) -> None:
        """`runs` has each recipe's validation record on each seed."""
        sources, references = dataset.held_out("valid")

        def resampled(run: dict[str, Any]) -> list[float]:
            texts = sources, run["translations"], references
            return CorpusStatistics(BLEU, dataset.bleu_tokenizer, *texts).resampled()

        self._resampled = np.array([[*map(resampled, own)] for own in runs])
        self._bleu = np.array([[run["bleu"] for run in own] for own in runs])

    def mean(self, recipe: int) -> str:
        """Its interval is of the seeds alone."""
        bleu = self._bleu[recipe]
        return f"{bleu.mean():.2f} ± {stats.t.isf(0.025, len(bleu) - 1) * stats.sem(bleu):.2f}"

    def gap(self, recipe: int, other: int) -> Lead:
        """As in a study's verdict."""
        order = [*dict.fromkeys([recipe, other, *range(count := len(self._bleu))])]
        variance = sentence_variance(self._resampled[order])
        return estimate_lead(self._bleu[order], variance, TailProbabilities.of_winner(count, count))

    def lead(self, recipe: int, other: int) -> str:
        gap = self.gap(recipe, other)
        return f"{gap.score:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})"
