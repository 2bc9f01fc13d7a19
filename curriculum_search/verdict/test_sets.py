"""How the contenders do on the test sets, which never choose among them."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from curriculum_search.study.display import join_names, short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import (
    PairedLead,
    Record,
    RunsByContender,
    by_seed,
    measured_leads,
    run_numbers,
    seed_values,
    valid_score,
    with_others,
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


@dataclass(frozen=True)
class SplitResult:
    """One test set's."""

    split: Split
    runs: RunsByContender
    records: dict[Trial, list[Record]]
    paired_leads: list[PairedLead]
    p_values: list[float | None]
    """For each gap, the p of its interval's test, or None if it is untested."""
    sacrebleu_p_values: list[float | None]
    """For each gap, the p of sacreBLEU's paired bootstrap of BLEU, if each side has one run."""

    @property
    def seeds(self) -> int:
        """The most that any contender has."""
        return max(map(len, self.runs.values()))

    @property
    def name(self) -> str:
        return self.split.removeprefix("test.")

    @property
    def signature(self) -> str:
        return str(next(iter(self.records.values()))[0]["signature"])

    def scores(self, trial: Trial) -> list[float]:
        return [*map(search_metric_score, self.records[trial])]

    def record(self, run: Trial) -> Record:
        trial = next(trial for trial, own in self.runs.items() if run in own)
        return self.records[trial][self.runs[trial].index(run)]

    def score(self, run: Trial) -> float:
        return search_metric_score(self.record(run))

    def mean(self, trial: Trial, measure: str) -> float:
        return fmean(record[measure] for record in self.records[trial])

    @property
    def reversals(self) -> list[PairedLead]:
        """The gaps that went the other way on validation."""
        return [
            gap for gap in self.paired_leads if gap.lead.score * gap.difference(valid_score) < 0
        ]

    @property
    def sentence(self) -> str:
        if not self.reversals:
            return f"On {self.name}, no lead goes against validation."
        swaps = join_names([*map(_swap, self.reversals)], "and")
        return (
            f"Test and validation disagree: on {self.name}, {swaps}. Report both; choosing by the "
            "test set would spoil it."
        )

    def as_json(self) -> dict[str, Any]:
        contenders = [
            {"name": short_name(trial), "trial": trial.number, "scores": self.scores(trial)}
            | {"mean": fmean(self.scores(trial)), "seed_values": seed_values(self.runs[trial])}
            | {measure: self.mean(trial, measure) for measure in ("bleu", "chrf")}
            for trial in self.runs
        ]
        leads = [
            {"name": short_name(gap.other), "trial": gap.trial.number, "over": gap.other.number}
            | gap.as_json(self.score, lambda run: self.record(run)["bleu"])
            | {"p": p, "sacrebleu_p": sacrebleu_p}
            for gap, p, sacrebleu_p in zip(
                self.paired_leads, self.p_values, self.sacrebleu_p_values, strict=True
            )
        ]
        about = {"name": self.name, "signature": self.signature, "sentence": self.sentence}
        return about | {"agrees": not self.reversals, "contenders": contenders, "leads": leads}


def common_splits(study: Study) -> list[Split]:
    """Compared recipes may have different test sets. These are the ones that all have."""
    datasets, digests = [*map(study.dataset_of, study.trials)], study.dataset.digests
    splits = study.dataset.test_splits
    return [s for s in splits if all(own.digests.get(s) == digests[s] for own in datasets)]


def score_on_test_sets(study: Study, trial: Trial) -> None:
    from trainers.pipeline.pipeline import Pipeline  # and with it torch

    if study.was_tested(trial):  # and keeps those scores, even from an older decoder
        return
    pipeline = Pipeline(trial.recipe, study.dataset_of(trial), study.store, metric=study.metric)
    scores = {split: pipeline.graph.scores_on(split) for split in common_splits(study)}
    pipeline.make(*scores.values())
    study.record_test(trial, {split: pipeline.workspace.key(own) for split, own in scores.items()})


def split_results(study: Study, runs: RunsByContender, pairs: Pairs) -> list[SplitResult]:
    """None until `report --test` has scored all these runs."""
    if not (runs and all(study.was_tested(run) for own in runs.values() for run in own)):
        return []
    return [*filter(None, (_result(study, runs, pairs, split) for split in common_splits(study)))]


def _result(study: Study, runs: RunsByContender, pairs: Pairs, split: Split) -> SplitResult | None:
    records = {t: [study.test_scores(run, split) for run in own] for t, own in runs.items()}
    if not all(map(all, records.values())):
        return None

    covers_seeds = any(own != [trial] for trial, own in runs.items())
    pooled_with = runs if final_result_type(study).pools_seed_noise else ()
    groups = [with_others(pair, pooled_with) for pair in pairs]

    def measure() -> dict[str, Any]:
        tails = TailProbabilities.of_pairs(len(pairs))
        leads = measured_leads(study, runs, groups, tails, split, covers_seeds)
        if covers_seeds:
            return {"leads": leads}
        sources, references = study.dataset.held_out(split)
        tokenizer = study.dataset.bleu_tokenizer
        bleu = {
            trial: [CorpusStatistics(BLEU, tokenizer, sources, record["translations"], references)]
            for trial, (record,) in records.items()
        }
        return {"leads": leads, "p_values": [paired_p_value(bleu[a], bleu[b]) for a, b in pairs]}

    name = content_hash(
        split, run_numbers(runs), [[trial.number for trial in pair] for pair in pairs]
    )
    stored = study.store.record(f"{study.key}/test-results/{name}", measure)
    result = SplitResult(split, runs, records, [], [], [])
    for index, (pair, group) in enumerate(zip(pairs, groups, strict=True)):
        lead = Lead(**stored["leads"][index])
        pooled, seeds = pooled_contenders_and_seeds(by_seed(runs), group)
        p = p_value(lead, len(pooled), len(seeds), len(pairs)) if lead.is_tested else None
        has_sacrebleu_p = lead.is_tested and not covers_seeds
        result.paired_leads.append(PairedLead.of(runs, *pair, lead))
        result.p_values.append(p)
        result.sacrebleu_p_values.append(stored["p_values"][index] if has_sacrebleu_p else None)
    return result


def _swap(gap: PairedLead) -> str:
    ahead, behind = (gap.trial, gap.other) if gap.lead.score > 0 else (gap.other, gap.trial)
    how = "clearly" if gap.lead.excludes_zero else "but not clearly"
    if not gap.lead.is_tested:
        how = f"but {gap.lead.requirement}"
    return f"{short_name(ahead)} is {abs(gap.lead.score):.2f} ahead of {short_name(behind)} ({how})"
