"""What every kind of lead is made from: runs on the same seeds, and their resampled scores."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.statistics import Lead, Tails, lead, sentence_variance
from trainers.data.settings import Split
from trainers.metrics.bootstrap import Measurement
from trainers.pipeline.scores import searched_score

Runs = dict[Trial, list[Trial]]
"""Each contender's runs, on the same seeds."""
Record = dict[str, Any]
"""A run's scores and translations."""
Records = dict[Trial, list[Record]]


class Gap(NamedTuple):
    """The lead of `trial` over `other`."""

    trial: Trial
    other: Trial
    lead: Lead

    def as_json(self, runs: Runs) -> dict[str, Any]:
        bleu = mean_bleu(runs[self.trial]) - mean_bleu(runs[self.other])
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
    dataset = study.dataset_of(trial)
    sources, references = dataset.held_out(split)
    texts = sources, record["translations"], references
    return Measurement(study.metric, dataset.bleu_tokenizer, *texts).resampled()


def measured_leads(
    study: Study, records: Records, groups: list[list[Trial]], tails: Tails, split: Split = "valid"
) -> list[Lead]:
    """For each group, its first one's lead over its second. Seed noise is pooled over the group."""
    scores = {trial: [*map(searched_score, own)] for trial, own in records.items()}
    samples = {t: [resampled(study, t, run, split) for run in own] for t, own in records.items()}
    arrays = (
        [np.array([of[trial] for trial in group]) for of in (scores, samples)] for group in groups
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
