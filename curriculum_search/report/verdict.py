"""A study's answer. It rests on the confirmation runs alone: a search's best score is part luck."""

from dataclasses import asdict, dataclass
from statistics import fmean

import numpy as np

from curriculum_search.policy.confirmation import confirmations, contenders
from curriculum_search.policy.statistics import Lead, lead, sentence_variances
from curriculum_search.report.words import called, metric_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.files import name_of
from trainers.metrics.bootstrap import Measurement


@dataclass(frozen=True)
class Verdict:
    winner: Trial
    metric: str
    """What the scores and the leads are measured in."""
    runs: dict[Trial, list[Trial]]
    """Each contender's runs on the fresh seeds."""
    leads: dict[Trial, Lead]
    """The winner's lead over each baseline, or over the other finalist if there are none."""
    left_out: list[Trial]
    """The baselines and finalists that failed, or of which a fresh seed did."""

    @property
    def sentence(self) -> str:
        opening = (
            f"{called(self.winner)} scored best, with {mean_score(self.runs[self.winner]):.1f} "
            f"{self.metric} over {len(self.runs[self.winner])} fresh seeds"
        )
        clear = [called(other) for other, lead in self.leads.items() if lead.clear]
        unclear = {called(other): lead for other, lead in self.leads.items() if not lead.clear}
        findings = [f"it is clearly ahead of {_listed(clear, 'and')}"] if clear else []
        if unclear:
            visible = max(lead.detectable for lead in unclear.values())
            findings.append(
                f"there is no clear difference from {_listed(list(unclear), 'or')}, where this "
                f"study could have seen one of {visible:.1f} {self.metric}"
            )
        if self.left_out:
            findings.append(
                f"a failed run kept {_listed([*map(called, self.left_out)], 'and')} out"
            )
        return f"{opening[0].upper()}{opening[1:]}: {', and '.join(findings)}."


def verdict(study: Study) -> Verdict | None:
    """None until the search is over, and at least two contenders have all their fresh seeds."""
    if not study.search.confirm_seeds or not all(trial.finished for trial in study.trials):
        return None
    runs: dict[Trial, list[Trial]] = {}
    for trial in contenders(study.trials):
        own = confirmations(study.trials, trial, study.search.confirm_seeds).values()
        complete = [run for run in own if run and run.state == "complete"]
        if len(complete) == study.search.confirm_seeds:
            runs[trial] = complete
    if len(runs) < 2:
        return None
    winner = max(runs, key=lambda trial: mean_score(runs[trial]))
    others = [trial for trial in runs if trial is not winner]
    others = [trial for trial in others if trial.baseline] or others
    tried = len(study.with_role("search", "baseline"))
    numbers = [[run.number for run in own] for own in runs.values()]
    key = f"{study.key}/verdicts/{name_of(numbers, tried)}"
    records = study.store.record(key, lambda: _leads(study, runs, winner, others, tried))
    leads = {other: _read_lead(record) for other, record in zip(others, records, strict=True)}
    entered = dict.fromkeys([*contenders(study.trials), *study.with_role("baseline")])
    left_out = [trial for trial in entered if trial not in runs]
    return Verdict(winner, metric_name(study.metric), runs, leads, left_out)


def best_trial(study: Study, found: Verdict | None) -> Trial | None:
    """The verdict's winner or, without one, the best score so far."""
    if found:
        return found.winner
    return max(contenders(study.trials), key=lambda trial: trial.valid_score or 0, default=None)


def mean_score(runs: list[Trial]) -> float:
    return fmean(run.valid_score or 0 for run in runs)


def resampled(study: Study, trial: Trial) -> list[float]:
    """Its scores on resampled sentences. A record has them unless they are BLEU's."""
    record, dataset = study.store.read_record(str(trial.scores)), study.dataset
    if "resampled" in record:
        return list(record["resampled"])
    sources, references = dataset.held_out("valid")
    texts = sources, record["translations"], references
    return Measurement(study.metric, dataset.bleu_tokenizer, *texts).resampled()


def _leads(
    study: Study, runs: dict[Trial, list[Trial]], winner: Trial, others: list[Trial], tried: int
) -> list[dict[str, float]]:
    scores = np.array([[run.valid_score for run in own] for own in runs.values()])
    samples = np.array([[resampled(study, run) for run in own] for own in runs.values()])
    variances, first = sentence_variances(samples), list(runs).index(winner)
    return [
        asdict(lead(scores, first, other, variances[first, other], tried))
        for other in map(list(runs).index, others)
    ]


def _read_lead(record: dict[str, float]) -> Lead:
    """Format 1 calls the score `bleu`."""
    return Lead(**{"score" if name == "bleu" else name: value for name, value in record.items()})


def _listed(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
