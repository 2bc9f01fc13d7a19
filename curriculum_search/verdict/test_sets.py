"""Test-set results of the *contenders*: the trials that a study's final compared across seeds.

The test sets never choose among them. A *lead* is one contender's mean score minus another's.
"""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from curriculum_search.study.display import join_names, short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import (
    PairedLead,
    RunsByContender,
    ScoreRecord,
    index_by_seed,
    measure_leads,
    pooling_group,
    run_numbers,
    seed_values,
    valid_score,
)
from curriculum_search.verdict.statistics import (
    Lead,
    TailProbabilities,
    p_value,
    pooled_contenders_and_seeds,
)
from curriculum_search.verdict.verdict import final_result_type
from trainers.data.settings import Split
from trainers.files import content_hash
from trainers.metrics import BLEU
from trainers.metrics.bootstrap import CorpusStatistics, paired_p_value
from trainers.pipeline.scores import search_metric_score

Pairs = list[tuple[Trial, Trial]]
"""The pairs of contenders to test. Each lead is of the first over the second."""


@dataclass(frozen=True)
class SplitResult:
    """The contenders' scores on one test set, and the leads between them."""

    split: Split
    runs: RunsByContender
    records: dict[Trial, list[ScoreRecord]]
    """The score records of each contender, in the order of its `runs`."""
    paired_leads: list[PairedLead]
    p_values: list[float | None]
    """The p-value of each of `paired_leads`, or None if it is untested."""
    sacrebleu_p_values: list[float | None]
    """The p-value of each by sacreBLEU's paired bootstrap of BLEU, if each side has one run."""

    @property
    def seeds(self) -> int:
        """The largest number of seeds that any contender has."""
        return max(map(len, self.runs.values()))

    @property
    def name(self) -> str:
        return self.split.removeprefix("test.")

    @property
    def signature(self) -> str:
        """The sacreBLEU signature of the scores."""
        return str(next(iter(self.records.values()))[0]["signature"])

    def scores(self, trial: Trial) -> list[float]:
        """Return a contender's test score by the search metric, on each of its seeds."""
        return [search_metric_score(record) for record in self.records[trial]]

    def record(self, run: Trial) -> ScoreRecord:
        """Return the score record of one run of a contender."""
        trial = next(trial for trial, trial_runs in self.runs.items() if run in trial_runs)
        return self.records[trial][self.runs[trial].index(run)]

    def score(self, run: Trial) -> float:
        return search_metric_score(self.record(run))

    def mean(self, trial: Trial, measure: str) -> float:
        """Return a contender's mean over seeds of a record's entry, such as `bleu` or `chrf`."""
        return fmean(record[measure] for record in self.records[trial])

    @property
    def reversals(self) -> list[PairedLead]:
        """The leads whose sign is the opposite of that on validation."""
        return [
            paired
            for paired in self.paired_leads
            if paired.lead.score * paired.difference(valid_score) < 0
        ]

    @property
    def sentence(self) -> str:
        """A note on whether this test set agrees with validation."""
        if not self.reversals:
            return f"On {self.name}, every difference is in the same direction as on validation."
        reversals = join_names([*map(_describe_reversal, self.reversals)], "and")
        return (
            f"Test and validation disagree: on {self.name}, {reversals}. Report both; choosing by "
            "the test set would spoil it."
        )

    def as_json(self) -> dict[str, Any]:
        contenders = [
            {"name": short_name(trial), "trial": trial.number, "scores": self.scores(trial)}
            | {"mean": fmean(self.scores(trial)), "seed_values": seed_values(self.runs[trial])}
            | {measure: self.mean(trial, measure) for measure in ("bleu", "chrf")}
            for trial in self.runs
        ]
        leads = [
            {
                "name": short_name(paired.other),
                "trial": paired.trial.number,
                "over": paired.other.number,
            }
            | paired.as_json(self.score, lambda run: self.record(run)["bleu"])
            | {"p": p, "sacrebleu_p": sacrebleu_p}
            for paired, p, sacrebleu_p in zip(
                self.paired_leads, self.p_values, self.sacrebleu_p_values, strict=True
            )
        ]
        header = {"name": self.name, "signature": self.signature, "sentence": self.sentence}
        return header | {"agrees": not self.reversals, "contenders": contenders, "leads": leads}


def common_splits(study: Study) -> list[Split]:
    """Return the test splits that are identical for all trials. Compared recipes may differ."""
    datasets = [study.dataset_of(trial) for trial in study.trials]
    digests = study.dataset.digests
    return [
        split
        for split in study.dataset.test_splits
        if all(dataset.digests.get(split) == digests[split] for dataset in datasets)
    ]


def score_on_test_sets(study: Study, trial: Trial) -> None:
    """Decode and score the test sets with a trial's model, and record that in the study."""
    from trainers.pipeline.pipeline import Pipeline  # imported late, since it loads torch

    if study.was_tested(trial):  # it keeps those scores, even from an older decoder
        return
    pipeline = Pipeline(trial.recipe, study.dataset_of(trial), study.store, metric=study.metric)
    score_artefacts = {split: pipeline.graph.scores_on(split) for split in common_splits(study)}
    pipeline.make(*score_artefacts.values())
    study.record_test(
        trial,
        {split: pipeline.workspace.key(artefact) for split, artefact in score_artefacts.items()},
    )


def split_results(study: Study, runs: RunsByContender, pairs: Pairs) -> list[SplitResult]:
    """Return each test set's result. Empty until `report --test` has scored all these runs."""
    all_tested = all(study.was_tested(run) for trial_runs in runs.values() for run in trial_runs)
    if not runs or not all_tested:
        return []
    results = [_split_result(study, runs, pairs, split) for split in common_splits(study)]
    return [result for result in results if result]


def _split_result(
    study: Study, runs: RunsByContender, pairs: Pairs, split: Split
) -> SplitResult | None:
    """Return one test set's result, whose statistics are stored; None if a run lacks its scores."""
    records = {
        trial: [study.test_scores(run, split) for run in trial_runs]
        for trial, trial_runs in runs.items()
    }
    if not all(all(trial_records) for trial_records in records.values()):
        return None

    # Without repeats on other seeds, each contender is its own only run.
    covers_seeds = any(trial_runs != [trial] for trial, trial_runs in runs.items())
    pooled_with = runs if final_result_type(study).pools_seed_noise else ()
    groups = [pooling_group(pair, pooled_with) for pair in pairs]

    def measure() -> dict[str, Any]:
        tails = TailProbabilities.of_pairs(len(pairs))
        leads = measure_leads(study, runs, groups, tails, split, covers_seeds)
        if covers_seeds:
            return {"leads": leads}
        sources, references = study.dataset.held_out(split)
        tokenizer = study.dataset.bleu_tokenizer
        bleu_statistics = {
            trial: [CorpusStatistics(BLEU, tokenizer, sources, record["translations"], references)]
            for trial, (record,) in records.items()
        }
        return {
            "leads": leads,
            "p_values": [
                paired_p_value(bleu_statistics[trial], bleu_statistics[other])
                for trial, other in pairs
            ],
        }

    record_name = content_hash(
        split, run_numbers(runs), [[trial.number for trial in pair] for pair in pairs]
    )
    stored = study.store.record(f"{study.key}/test-results/{record_name}", measure)
    result = SplitResult(split, runs, records, [], [], [])
    for index, (pair, group) in enumerate(zip(pairs, groups, strict=True)):
        lead = Lead(**stored["leads"][index])
        pooled, seeds = pooled_contenders_and_seeds(index_by_seed(runs), group)
        p = p_value(lead, len(pooled), len(seeds), len(pairs)) if lead.is_tested else None
        has_sacrebleu_p = lead.is_tested and not covers_seeds
        result.paired_leads.append(PairedLead.of(runs, *pair, lead))
        result.p_values.append(p)
        result.sacrebleu_p_values.append(stored["p_values"][index] if has_sacrebleu_p else None)
    return result


def _describe_reversal(paired: PairedLead) -> str:
    """Return a clause that says which of the two is ahead on the test set, and if significantly."""
    lead = paired.lead
    ahead, behind = (paired.trial, paired.other) if lead.score > 0 else (paired.other, paired.trial)
    significance = "clearly" if lead.excludes_zero else "but not clearly"
    if not lead.is_tested:
        significance = f"but {lead.requirement}"
    margin = abs(lead.score)
    return f"{short_name(ahead)} is {margin:.2f} ahead of {short_name(behind)} ({significance})"
