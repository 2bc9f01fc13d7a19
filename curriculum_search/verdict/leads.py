"""What every kind of lead is made from: runs on the same seeds, and their resampled scores."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.sequential import on_common_seeds
from curriculum_search.verdict.statistics import Lead, Tails, lead, sentence_variance
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.metrics.bootstrap import Measurement
from trainers.pipeline.scores import searched_score

Runs = dict[Trial, list[Trial]]
"""Each contender's runs, on the same seeds. One that left the final early has fewer."""
Record = dict[str, Any]
"""A run's scores and translations."""
Records = dict[Trial, list[Record]]


class Gap(NamedTuple):
    """The lead of `trial` over `other`."""

    trial: Trial
    other: Trial
    lead: Lead

    def between(self, scores: Callable[[Trial], Iterable[float]]) -> float:
        """The gap in other scores, on the seeds that the two share."""
        return fmean(a - b for a, b in zip(scores(self.trial), scores(self.other), strict=False))

    def as_json(self, runs: Runs) -> dict[str, Any]:
        bleu = self.between(lambda trial: (run.valid_bleu or 0 for run in runs[trial]))
        return asdict(self.lead) | {"bleu": bleu, "clear": self.lead.excludes_zero}


def mean_bleu(runs: list[Trial]) -> float:
    return fmean(run.valid_bleu or 0 for run in runs)


def mean_score(runs: list[Trial]) -> float:
    return fmean(run.valid_score or 0 for run in runs)


def numbers(runs: Runs) -> list[list[int]]:
    return [[run.number for run in own] for own in runs.values()]


def resampled(study: Study, trial: Trial, record: Record, split: Split = "valid") -> list[float]:
    """Its scores on resampled sentences. A record has them unless they are BLEU's."""
    if "resampled" in record:
        return list(record["resampled"])
    return _resampled(study, study.dataset_of(trial), split, tuple(record["translations"]))


@lru_cache(64)  # each look at the final needs the earlier runs again
def _resampled(
    study: Study, dataset: Dataset, split: Split, translations: tuple[str, ...]
) -> list[float]:
    sources, references = dataset.held_out(split)
    texts = sources, [*translations], references
    return Measurement(study.metric, dataset.bleu_tokenizer, *texts).resampled()


def measured_leads(
    study: Study, records: Records, groups: list[list[Trial]], tails: Tails, split: Split = "valid"
) -> list[Lead]:
    """For each group, its first one's lead over its second. Seed noise is pooled over the group."""
    scores = {trial: [*map(searched_score, own)] for trial, own in records.items()}
    samples = {t: [resampled(study, t, run, split) for run in own] for t, own in records.items()}
    arrays = (
        [np.array([of[trial][:seeds] for trial in group]) for of in (scores, samples)]
        for group, seeds in (on_common_seeds(records, group) for group in groups)
    )
    return [lead(own, sentence_variance(resamples), tails) for own, resamples in arrays]


def valid_records(study: Study, runs: Runs) -> Records:
    return {trial: [*map(study.scores, own)] for trial, own in runs.items()}


def with_others(pair: Iterable[Trial], contenders: Iterable[Trial]) -> list[Trial]:
    return list(dict.fromkeys([*pair, *contenders]))


def complete_runs(runs: Mapping[Trial, Iterable[Trial | None]]) -> Runs:
    """The contenders whose runs are all there and complete."""
    listed = {trial: [*own] for trial, own in runs.items()}
    complete = {
        t: [run for run in own if run and run.state == "complete"] for t, own in listed.items()
    }
    return {trial: own for trial, own in complete.items() if own == listed[trial]}
