"""A study's answer. It rests on the confirmation runs alone: a search's best score is part luck."""

from dataclasses import asdict, dataclass

import numpy as np

from curriculum_search.report.words import called
from curriculum_search.search.confirmation import confirmations, contenders
from curriculum_search.search.statistics import Lead, lead, sentence_variances
from curriculum_search.study import Study, Trial
from trainers.files import name_of
from trainers.scoring import Scorer


@dataclass(frozen=True)
class Verdict:
    winner: Trial
    scores: dict[Trial, list[float]]
    """Each contender's BLEU on the fresh seeds."""
    leads: dict[Trial, Lead]
    """The winner's lead over each baseline, or over the other finalist if there are none."""
    left_out: list[Trial]
    """The baselines and finalists that failed, or of which a fresh seed did."""

    @property
    def sentence(self) -> str:
        scores = self.scores[self.winner]
        opening = (
            f"{called(self.winner)} scored best, with {sum(scores) / len(scores):.1f} BLEU over "
            f"{len(scores)} fresh seeds"
        )
        clear = [called(other) for other, lead in self.leads.items() if lead.clear]
        unclear = {called(other): lead for other, lead in self.leads.items() if not lead.clear}
        findings = [f"it is clearly ahead of {_listed(clear, 'and')}"] if clear else []
        if unclear:
            visible = max(lead.detectable for lead in unclear.values())
            findings.append(
                f"there is no clear difference from {_listed(list(unclear), 'or')}, where this "
                f"study could have seen one of {visible:.1f} BLEU"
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
    for trial in contenders(study):
        complete = [run for run in confirmations(study, trial) if run and run.state == "complete"]
        if len(complete) == study.search.confirm_seeds:
            runs[trial] = complete
    if len(runs) < 2:
        return None
    scores = {trial: [run.valid_bleu or 0 for run in own] for trial, own in runs.items()}
    winner = max(scores, key=lambda trial: sum(scores[trial]))
    others = [trial for trial in runs if trial is not winner]
    others = [trial for trial in others if trial.baseline] or others
    tried = len(study.with_role("search", "baseline"))
    numbers = [[run.number for run in own] for own in runs.values()]
    key = f"{study.key}/verdicts/{name_of(numbers, tried)}"
    records = study.store.record(key, lambda: _leads(study, runs, winner, others, tried))
    leads = {other: Lead(**record) for other, record in zip(others, records, strict=True)}
    entered = dict.fromkeys([*contenders(study), *study.with_role("baseline")])
    left_out = [trial for trial in entered if trial not in runs]
    return Verdict(winner, scores, leads, left_out)


def best_trial(study: Study, found: Verdict | None) -> Trial | None:
    """The verdict's winner or, without one, the best score so far."""
    if found:
        return found.winner
    return max(contenders(study), key=lambda trial: trial.valid_bleu or 0, default=None)


def sentence_counts(study: Study, trial: Trial) -> list[list[int]]:
    record = study.store.read_record(str(trial.scores))
    scorer = Scorer(study.dataset.held_out("valid")[1], study.dataset.bleu_tokenizer)
    return scorer.sentence_counts(record["translations"])


def _leads(
    study: Study, runs: dict[Trial, list[Trial]], winner: Trial, others: list[Trial], tried: int
) -> list[dict[str, float]]:
    scores = np.array([[run.valid_bleu for run in own] for own in runs.values()])
    counts = np.array([[sentence_counts(study, run) for run in own] for own in runs.values()])
    variances, first = sentence_variances(counts), list(runs).index(winner)
    return [
        asdict(lead(scores, first, other, variances[first, other], tried))
        for other in map(list(runs).index, others)
    ]


def _listed(names: list[str], conjunction: str) -> str:
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
