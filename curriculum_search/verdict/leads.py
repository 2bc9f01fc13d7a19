"""Leads between runs on the same seeds, and the interface of a study's answer, which has them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.statistics import (
    Lead,
    TailProbabilities,
    maximin_winner,
    paired_test,
    pooled_contenders_and_seeds,
    shared_seeds,
)
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.metrics.bootstrap import CorpusStatistics
from trainers.pipeline.scores import search_metric_score

RunsByContender = dict[Trial, list[Trial]]
"""Each contender's complete runs. One that left the final early, or lost a run, has fewer."""
Attempts = Mapping[Trial, Sequence[Trial | None]]
"""Each contender's run on each seed that it was given, or None where there is none yet."""
Record = dict[str, Any]
"""A run's scores and translations."""


class PairedLead(NamedTuple):
    """The lead of `trial` over `other`, and the runs of each on the seeds that both have."""

    trial: Trial
    other: Trial
    lead: Lead
    runs: list[Trial]
    other_runs: list[Trial]

    @classmethod
    def of(cls, runs: RunsByContender, trial: Trial, other: Trial, lead: Lead) -> "PairedLead":
        paired = on_shared_seeds(runs, (trial, other))
        return cls(trial, other, lead, paired[trial], paired[other])

    @property
    def seeds(self) -> int:
        return len(self.runs)

    def means(self, score: Callable[[Trial], float]) -> tuple[float, float]:
        """The mean of a run's `score` for `trial` and for `other`."""
        return fmean(map(score, self.runs)), fmean(map(score, self.other_runs))

    def difference(self, score: Callable[[Trial], float]) -> float:
        mean, other_mean = self.means(score)
        return mean - other_mean

    def as_json(
        self, score: Callable[[Trial], float], bleu: Callable[[Trial], float]
    ) -> dict[str, Any]:
        mean, other_mean = self.means(score)
        return self.lead.as_json() | {
            "bleu": self.difference(bleu),
            "clear": self.lead.excludes_zero,
            "mean": mean,
            "other_mean": other_mean,
            "seeds": self.seeds,
            "seed_values": seed_values(self.runs),
        }


@dataclass(frozen=True)
class FinalResult(ABC):
    """The result of a study's final: a search's `Verdict`, or a comparison's `Ranking`.

    Every lead is between one reference contender and another. The class-level members apply even to
    a study that has no answer yet.
    """

    winner: Trial
    metric: str
    """What the scores and the leads are measured in."""
    runs: RunsByContender
    leads: dict[Trial, Lead]
    """The main leads, by the contender that is not the reference."""
    _: KW_ONLY
    left_out: list[Trial]
    """The contenders of which a run failed by itself, or that share no seed with the reference."""
    lost: list[Trial] = field(default_factory=list)
    """The final's runs that were lost to the machine."""

    seeds_name: ClassVar[str]
    """What the report calls the final's seeds."""
    noise_description: ClassVar[str]
    """What the intervals cover, in words."""
    lead_heading: ClassVar[str]
    """The heading of a column of leads, in which `{}` stands for the reference's name."""
    pools_seed_noise: ClassVar[bool]
    """Whether the contenders are alike enough for seed noise to be estimated from all of them."""
    empty_json: ClassVar[dict[str, Any]]
    """What stands in place of `as_json()` while there is no answer."""

    @classmethod
    @abstractmethod
    def of(cls, study: Study) -> Self | None:
        """Return the study's answer, or None if its runs do not give one."""

    @staticmethod
    @abstractmethod
    def explain_absence(study: Study, best_score: str) -> str:
        """Say why a study that has ended has no answer. `best_score` is a clause on its leader."""

    @staticmethod
    @abstractmethod
    def reference(study: Study, best: Trial | None) -> tuple[Trial | None, str]:
        """Return the contender that every lead involves, and its name in headings."""

    @staticmethod
    @abstractmethod
    def rival_in(gap: PairedLead) -> Trial:
        """Return the gap's contender that is not the reference."""

    @property
    def pairs(self) -> list[tuple[Trial, Trial]]:
        """The two sides of each lead, in the order of `runs`."""
        return [self._pair(trial) for trial in self.runs if trial in self._all_leads]

    @property
    def paired_leads(self) -> list[PairedLead]:
        return [self._gap(rival) for rival in self._all_leads]

    @property
    def sentence(self) -> str:
        """The answer in words."""
        warnings = [lost_runs_sentence(self.lost)] if self.lost else []
        return " ".join([*self._sentences(), *warnings])

    @abstractmethod
    def as_json(self) -> dict[str, Any]:
        """Return its part of `report --json`."""

    @property
    def _all_leads(self) -> dict[Trial, Lead]:
        return self.leads

    def _gap(self, rival: Trial) -> PairedLead:
        return PairedLead.of(self.runs, *self._pair(rival), self._all_leads[rival])

    @abstractmethod
    def _pair(self, rival: Trial) -> tuple[Trial, Trial]:
        """Return the rival and the reference, with the one whose lead is measured first."""

    @abstractmethod
    def _sentences(self) -> list[str]:
        """Return the findings in words."""


def valid_score(run: Trial) -> float:
    return run.valid_score or 0


def valid_bleu(run: Trial) -> float:
    return run.valid_bleu or 0


def seed_values(runs: Iterable[Trial]) -> list[int]:
    return [run.recipe.training.seed for run in runs]


def by_seed(runs: RunsByContender) -> dict[Trial, dict[int, Trial]]:
    return {trial: dict(zip(seed_values(own), own, strict=True)) for trial, own in runs.items()}


def on_shared_seeds(runs: RunsByContender, group: Sequence[Trial]) -> RunsByContender:
    """The group's runs on the seeds that all of it has."""
    indexed = by_seed(runs)
    seeds = shared_seeds(indexed, group)
    return {trial: [indexed[trial][seed] for seed in seeds] for trial in group}


def share_a_seed(runs: RunsByContender, trial: Trial, other: Trial) -> bool:
    return bool(shared_seeds(by_seed(runs), (trial, other)))


def have_same_seeds(runs: RunsByContender) -> bool:
    return len({frozenset(seed_values(own)) for own in runs.values()}) <= 1


def best_contender(runs: RunsByContender, seeds_given: Mapping[Trial, int]) -> Trial:
    scores = {
        trial: {seed: valid_score(run) for seed, run in own.items()}
        for trial, own in by_seed(runs).items()
        if own
    }
    return maximin_winner(scores, seeds_given)


def mean_bleu(runs: list[Trial]) -> float:
    return fmean(map(valid_bleu, runs))


def mean_score(runs: list[Trial]) -> float:
    return fmean(map(valid_score, runs))


def run_numbers(runs: RunsByContender) -> list[list[int]]:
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
    return CorpusStatistics(study.metric, dataset.bleu_tokenizer, *texts).resampled()


def measured_leads(
    study: Study,
    runs: RunsByContender,
    groups: list[list[Trial]],
    tails: TailProbabilities,
    split: Split = "valid",
    covers_seeds: bool = True,
) -> list[dict[str, Any]]:
    """For each group, the record of its first contender's lead over its second.

    Seed noise is pooled over the contenders of the group that have the seeds that those two share.
    """
    scores = {}
    resamples = {}
    for trial, own in runs.items():
        for run in own:
            record = study.scores(run) if split == "valid" else study.test_scores(run, split)
            scores[run] = search_metric_score(record)
            resamples[run] = resampled(study, trial, record, split)
    sentences = len(study.dataset.held_out(split)[0])
    indexed = by_seed(runs)
    records = []
    for group in groups:
        pooled, seeds = pooled_contenders_and_seeds(indexed, group)
        grid = [[indexed[trial][seed] for seed in seeds] for trial in pooled]
        lead = paired_test(
            np.array([[scores[run] for run in row] for row in grid]),
            np.array([[resamples[run] for run in row] for row in grid]),
            sentences,
            tails,
            covers_seeds,
        )
        records.append(lead.as_record())
    return records


def with_others(pair: Iterable[Trial], contenders: Iterable[Trial]) -> list[Trial]:
    return list(dict.fromkeys([*pair, *contenders]))


def complete_runs(attempts: Attempts) -> RunsByContender:
    """The complete runs of each contender whose other runs, if any, were lost.

    A run that was lost to the machine says nothing about its recipe. One that failed by itself,
    as by diverging, is a result, and rules its contender out.
    """
    return {
        trial: [run for run in own if run and run.state == "complete"]
        for trial, own in attempts.items()
        if all(run and (run.state == "complete" or run.lost) for run in own)
    }


def lost_runs(attempts: Attempts) -> list[Trial]:
    return [run for own in attempts.values() for run in own if run and run.lost]


def lost_runs_sentence(lost: Sequence[Trial]) -> str:
    runs = "1 run was" if len(lost) == 1 else f"{len(lost)} runs were"
    return f"{runs} lost to the machine. To retry, give the study's command again."
