"""What every kind of lead is made from: runs on the same seeds, and their resampled scores."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from curriculum_search.policy.statistics import Lead, p_value, paired_lead
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.data.settings import Split
from trainers.metrics.bootstrap import Measurement
from trainers.pipeline.scores import searched_score

Runs = dict[Trial, list[Trial]]
"""Each contender's runs, on the same seeds."""
Record = dict[str, Any]
"""A run's scores and translations."""


class Gap(NamedTuple):
    """The lead of `trial` over `other`."""

    trial: Trial
    other: Trial
    lead: Lead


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


def paired_leads(
    study: Study, records: dict[Trial, list[Record]], pairs: list[tuple[Trial, Trial]], split: Split
) -> list[Lead]:
    """For pairs that were fixed before these scores were seen."""
    scores = {trial: [*map(searched_score, own)] for trial, own in records.items()}
    samples = {t: [resampled(study, t, run, split) for run in own] for t, own in records.items()}

    def lead(pair: tuple[Trial, Trial]) -> Lead:
        pooled = _pooled(study, records, pair)
        own, resamples = (np.array([of[t] for t in pooled]) for of in (scores, samples))
        return paired_lead(own, resamples, len(pairs))

    return [*map(lead, pairs)]


def p_values(study: Study, runs: Runs, gaps: list[Gap]) -> list[float]:
    """For `paired_leads` over several seeds."""
    return [
        p_value(lead, len(_pooled(study, runs, (trial, other))), len(runs[trial]), len(gaps))
        for trial, other, lead in gaps
    ]


def _pooled(study: Study, contenders: Iterable[Trial], pair: tuple[Trial, Trial]) -> list[Trial]:
    """The pair, and the others from whose runs its seed noise is estimated."""
    # A search has few seeds, and its contenders are alike. Compared recipes need not be.
    alike = [] if study.description.compared else [t for t in contenders if t not in pair]
    return [*pair, *alike]
