"""Paired score differences between the trials of a study's final, and the final's result.

The *final* retrains a few trials, its *contenders*, on the same seeds. Each of those repeats is a
*run*. A *lead* is one contender's mean score minus another's, with a 95% confidence interval.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from curriculum_search.study.display import join_names, short_name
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
"""The complete runs of each contender. One that left the final early, or lost a run, has fewer."""
Attempts = Mapping[Trial, Sequence[Trial | None]]
"""The run of each contender on each seed that it was given, or None where there is none yet."""
ScoreRecord = dict[str, Any]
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
        """Pair the two contenders' runs by seed, and attach their measured lead."""
        paired = on_shared_seeds(runs, (trial, other))
        return cls(trial, other, lead, paired[trial], paired[other])

    @property
    def seeds(self) -> int:
        """The number of seeds that both contenders have."""
        return len(self.runs)

    def means(self, score: Callable[[Trial], float]) -> tuple[float, float]:
        """Return the mean of `score(run)` for `trial` and for `other`."""
        return fmean(map(score, self.runs)), fmean(map(score, self.other_runs))

    def difference(self, score: Callable[[Trial], float]) -> float:
        """Return the mean of `score(run)` for `trial`, minus that for `other`."""
        mean, other_mean = self.means(score)
        return mean - other_mean

    def as_json(
        self, score: Callable[[Trial], float], bleu: Callable[[Trial], float]
    ) -> dict[str, Any]:
        """Return the lead's entry in `report --json`, given a run's search metric and its BLEU."""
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

    Every lead is between one *reference* contender and another, its *rival*. The class-level
    members apply even to a study that has no result yet.
    """

    winner: Trial
    metric: str
    """The display name of the metric of the scores and the leads."""
    runs: RunsByContender
    leads: dict[Trial, Lead]
    """The main leads, by rival."""
    _: KW_ONLY
    left_out: list[Trial]
    """The contenders excluded because a run failed, or for sharing no seed with the reference."""
    lost: list[Trial] = field(default_factory=list)
    """The final's runs that were lost to a machine failure."""

    seeds_name: ClassVar[str]
    """The report's term for the final's seeds."""
    noise_description: ClassVar[str]
    """The sources of variance that the confidence intervals cover, as the report words them."""
    lead_heading: ClassVar[str]
    """The heading of a column of leads, in which `{}` stands for the reference's name."""
    pools_seed_noise: ClassVar[bool]
    """Whether the contenders are alike enough for seed noise to be estimated from all of them."""
    empty_json: ClassVar[dict[str, Any]]
    """The substitute for `as_json()` while there is no result."""

    @classmethod
    @abstractmethod
    def of(cls, study: Study) -> Self | None:
        """Return the study's result, or None if its runs do not give one."""

    @staticmethod
    @abstractmethod
    def explain_absence(study: Study) -> str:
        """Say why a finished study has no result."""

    @staticmethod
    @abstractmethod
    def reference(study: Study, best: Trial | None) -> tuple[Trial | None, str]:
        """Return the contender that every lead involves, and its name in headings."""

    @staticmethod
    @abstractmethod
    def rival_in(paired: PairedLead) -> Trial:
        """Return the pair's contender that is not the reference."""

    @property
    def pairs(self) -> list[tuple[Trial, Trial]]:
        """The two sides of each lead, in the order of `runs`."""
        return [self._pair(trial) for trial in self.runs if trial in self._all_leads]

    @property
    def paired_leads(self) -> list[PairedLead]:
        """Every lead, with the runs that it was measured on."""
        return [self._paired_lead(rival) for rival in self._all_leads]

    @property
    def sentence(self) -> str:
        """The result as a paragraph for the user."""
        return " ".join([self.headline, *self.comparisons, *self.caveats])

    @property
    def headline(self) -> str:
        """The sentence that names the winner and gives its score."""
        runs = self.runs[self.winner]
        seeds = f"the mean of {len(runs)} {self.seeds_name}" if len(runs) > 1 else "one seed"
        return (
            f"The best model is {short_name(self.winner)}, with {mean_score(runs):.1f} "
            f"{self.metric} on the validation set ({seeds})."
        )

    @property
    @abstractmethod
    def comparisons(self) -> list[str]:
        """Sentences that give the size of each lead, and say whether it could be noise."""

    @property
    def caveats(self) -> list[str]:
        """Sentences on what limits this result, such as runs that failed."""
        caveats = []
        causes = {False: "a run failed", True: "of the limit search.max_latency_ms"}
        for is_too_slow, cause in causes.items():
            names = [
                short_name(trial) for trial in self.left_out if trial.is_too_slow == is_too_slow
            ]
            if names:
                caveats.append(f"This leaves out {join_names(names, 'and')}, because {cause}.")
        if self.lost:
            caveats.append(lost_runs_sentence(self.lost))
        return caveats

    @abstractmethod
    def as_json(self) -> dict[str, Any]:
        """Return the result's part of `report --json`."""

    @property
    def _all_leads(self) -> dict[Trial, Lead]:
        """The main leads and any secondary ones, by rival."""
        return self.leads

    def _paired_lead(self, rival: Trial) -> PairedLead:
        return PairedLead.of(self.runs, *self._pair(rival), self._all_leads[rival])

    @abstractmethod
    def _pair(self, rival: Trial) -> tuple[Trial, Trial]:
        """Return the rival and the reference, ordered so that the lead is first minus second."""

    def _sensitivity(self, noisy_leads: Iterable[Lead]) -> list[str]:
        """Return a sentence on the lead that would have been clear, if any lead could be noise."""
        detectable = sorted(lead.detectable for lead in noisy_leads if lead.detectable)
        if not detectable:
            return []
        least, most = map(format_difference, (detectable[0], detectable[-1]))
        amount = f"{most} {self.metric}"
        if least != most:
            amount = f"{least} to {amount}, depending on the model compared"
        return [f"The smallest difference that this study could reliably detect is {amount}."]


def format_difference(difference: float) -> str:
    """Return a score difference to one decimal place, or to two if that would show as zero."""
    return f"{difference:.1f}" if abs(difference) >= 0.05 else f"{difference:.2f}"


def valid_score(run: Trial) -> float:
    """Return a run's validation score by the search metric; 0 if it has none."""
    return run.valid_score or 0


def valid_bleu(run: Trial) -> float:
    return run.valid_bleu or 0


def seed_values(runs: Iterable[Trial]) -> list[int]:
    return [run.recipe.training.seed for run in runs]


def index_by_seed(runs: RunsByContender) -> dict[Trial, dict[int, Trial]]:
    """Return each contender's runs, keyed by training seed."""
    return {
        trial: dict(zip(seed_values(trial_runs), trial_runs, strict=True))
        for trial, trial_runs in runs.items()
    }


def on_shared_seeds(runs: RunsByContender, group: Sequence[Trial]) -> RunsByContender:
    """Return the runs of the contenders in `group`, on the seeds that all of them have."""
    runs_by_seed = index_by_seed(runs)
    seeds = shared_seeds(runs_by_seed, group)
    return {trial: [runs_by_seed[trial][seed] for seed in seeds] for trial in group}


def share_a_seed(runs: RunsByContender, trial: Trial, other: Trial) -> bool:
    return bool(shared_seeds(index_by_seed(runs), (trial, other)))


def have_same_seeds(runs: RunsByContender) -> bool:
    return len({frozenset(seed_values(trial_runs)) for trial_runs in runs.values()}) <= 1


def best_contender(runs: RunsByContender, seed_counts: Mapping[Trial, int]) -> Trial:
    """Return the best contender on validation, of those that were given the most seeds."""
    scores = {
        trial: {seed: valid_score(run) for seed, run in runs_by_seed.items()}
        for trial, runs_by_seed in index_by_seed(runs).items()
        if runs_by_seed
    }
    return maximin_winner(scores, seed_counts)


def mean_bleu(runs: list[Trial]) -> float:
    return fmean(map(valid_bleu, runs))


def mean_score(runs: list[Trial]) -> float:
    return fmean(map(valid_score, runs))


def run_numbers(runs: RunsByContender) -> list[list[int]]:
    """Return the trial numbers of each contender's runs, which identify a stored result."""
    return [[run.number for run in trial_runs] for trial_runs in runs.values()]


def _bootstrap_scores(study: Study, trial: Trial, record: ScoreRecord, split: Split) -> list[float]:
    """Return a run's score on each bootstrap resample. They are stored unless they are BLEU's."""
    if "resampled" in record:
        return list(record["resampled"])
    translations = tuple(record["translations"])
    return _bootstrap_translations(study, study.dataset_of(trial), split, translations)


@lru_cache(64)  # each interim analysis needs the earlier runs again
def _bootstrap_translations(
    study: Study, dataset: Dataset, split: Split, translations: tuple[str, ...]
) -> list[float]:
    """Score the translations with the study's metric on each bootstrap resample of the split."""
    sources, references = dataset.held_out(split)
    statistics = CorpusStatistics(
        study.metric, dataset.bleu_tokenizer, sources, list(translations), references
    )
    return statistics.resampled()


def measure_leads(
    study: Study,
    runs: RunsByContender,
    groups: list[list[Trial]],
    tails: TailProbabilities,
    split: Split = "valid",
    covers_seeds: bool = True,
) -> list[dict[str, Any]]:
    """Return, for each group, the storable record of its first contender's lead over its second.

    Seed noise is pooled over the group's contenders that have the seeds which those two share.
    Without `covers_seeds`, the intervals cover only the choice of sentences.
    """
    scores = {}
    resamples = {}
    for trial, trial_runs in runs.items():
        for run in trial_runs:
            record = study.scores(run) if split == "valid" else study.test_scores(run, split)
            scores[run] = search_metric_score(record)
            resamples[run] = _bootstrap_scores(study, trial, record, split)
    num_sentences = len(study.dataset.held_out(split)[0])
    runs_by_seed = index_by_seed(runs)
    records = []
    for group in groups:
        pooled, seeds = pooled_contenders_and_seeds(runs_by_seed, group)
        run_matrix = [[runs_by_seed[trial][seed] for seed in seeds] for trial in pooled]
        lead = paired_test(
            np.array([[scores[run] for run in row] for row in run_matrix]),
            np.array([[resamples[run] for run in row] for row in run_matrix]),
            num_sentences,
            tails,
            covers_seeds,
        )
        records.append(lead.as_record())
    return records


def pooling_group(pair: Iterable[Trial], contenders: Iterable[Trial]) -> list[Trial]:
    """Return a group for `measure_leads`: the pair, and then the other contenders."""
    return list(dict.fromkeys([*pair, *contenders]))


def complete_runs(attempts: Attempts) -> RunsByContender:
    """Return the complete runs of each contender whose other runs, if any, were lost.

    A run that was lost to a machine failure says nothing about its recipe. One that failed by
    itself, as by diverging, is a result, and rules its contender out.
    """
    return {
        trial: [run for run in trial_runs if run and run.state == "complete"]
        for trial, trial_runs in attempts.items()
        if all(run and (run.state == "complete" or run.lost) for run in trial_runs)
    }


def lost_runs(attempts: Attempts) -> list[Trial]:
    """Return the runs that were lost to a machine failure."""
    return [run for trial_runs in attempts.values() for run in trial_runs if run and run.lost]


def lost_runs_sentence(lost: Sequence[Trial]) -> str:
    subject = "1 run was" if len(lost) == 1 else f"{len(lost)} runs were"
    return f"{subject} lost to a machine failure. To retry, run the same command again."
