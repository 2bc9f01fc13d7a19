"""A study's answer. It rests on the confirmation runs alone: a search's best score is part luck."""

from dataclasses import asdict, dataclass, field
from typing import Any

from curriculum_search.policy.baselines import PAPER_METHOD
from curriculum_search.policy.confirmation import (
    entrants,
    fresh_runs,
    paper_method_for,
    same_settings,
)
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import called, listed, metric_name
from curriculum_search.verdict.leads import (
    Gap,
    Runs,
    complete_runs,
    mean_score,
    measured_leads,
    numbers,
    valid_records,
    with_others,
)
from curriculum_search.verdict.ranking import Ranking, ranking
from curriculum_search.verdict.sequential import leader, seeds_wanted
from curriculum_search.verdict.statistics import Lead, Tails
from trainers.config.registry import is_schedule_key
from trainers.files import name_of


@dataclass(frozen=True)
class Verdict:
    winner: Trial
    metric: str
    """What the scores and the leads are measured in."""
    runs: Runs
    leads: dict[Trial, Lead]
    """The winner's lead over each baseline, or with none, over the other finalist. Each of them
    differs from it in schedule alone."""
    left_out: list[Trial]
    """The baselines and finalists that failed, or of which a fresh seed did."""
    over_paper: tuple[Trial, Lead] | None = None
    """Its whole gain over the paper's method."""
    over_runner_up: tuple[Trial, Lead] | None = None
    """With no baselines, its lead over a finalist that differs in more than schedule."""
    has_searched_settings: bool = False
    """Whether the winner is a baseline that took its other settings from a searched trial."""
    over_others: dict[Trial, Lead] = field(default_factory=dict)
    """Its lead over each baseline that differs in more than schedule, as a user's own may."""
    seeds_name = "fresh seeds"
    noise = "seed noise and the choice of sentences, and the picking of a winner"

    @property
    def gaps(self) -> list[Gap]:
        leads = self.leads | self._unlike | dict(filter(None, [self.over_paper]))
        return [Gap(self.winner, other, lead) for other, lead in leads.items()]

    @property
    def pairs(self) -> list[tuple[Trial, Trial]]:
        return [(self.winner, other) for other in self.runs if other is not self.winner]

    @property
    def _unlike(self) -> dict[Trial, Lead]:
        return self.over_others | dict(filter(None, [self.over_runner_up]))

    @property
    def sentence(self) -> str:
        runs = self.runs[self.winner]
        settings = (
            ", with the settings that the search found," if self.has_searched_settings else ""
        )
        opening = (
            f"{called(self.winner)}{settings} scored best, with {mean_score(runs):.1f} "
            f"{self.metric} over {len(runs)} fresh seeds"
        )
        findings = self._findings(self.leads | self._unlike)
        for cause, is_too_slow in (("a failed run", False), ("search.max_latency_ms", True)):
            if names := [called(t) for t in self.left_out if t.is_too_slow == is_too_slow]:
                findings.append(f"{cause} kept {listed(names, 'and')} out")
        sentence = f"{opening[0].upper()}{opening[1:]}"
        sentence += f": {', and '.join(findings)}." if findings else "."
        if self.over_runner_up:
            sentence += " The two differ in more than their schedules."
        elif self.over_others:
            unlike = listed([*map(called, self.over_others)], "and")
            sentence += f" It differs from {unlike} in more than schedule."
        elif self.over_paper:
            sentence += " That compares schedules alone."
        return f"{sentence} {self._whole_gain(self.over_paper[1])}" if self.over_paper else sentence

    def as_json(self) -> dict[str, Any]:
        def over(other: Trial, lead: Lead) -> dict[str, Any]:
            names = {"over": other.number, "baseline": other.baseline}
            return names | Gap(self.winner, other, lead).as_json(self.runs) | {"clear": lead.clear}

        leads = {
            "leads": [over(*item) for item in self.leads.items()],
            "over_others": [over(*item) for item in self.over_others.items()],
            "over_paper": self.over_paper and over(*self.over_paper),
            "over_runner_up": self.over_runner_up and over(*self.over_runner_up),
        }
        return {"verdict": {"sentence": self.sentence, **leads}}

    def _findings(self, leads: dict[Trial, Lead]) -> list[str]:
        clear = [f"{called(t)} ({lead.score:+.1f})" for t, lead in leads.items() if lead.clear]
        unclear = {t: lead for t, lead in leads.items() if not lead.clear}
        findings = [f"it is clearly ahead of {listed(clear, 'and')}"] if clear else []
        if unclear:
            names = [f"{called(trial)} ({lead.score:+.1f})" for trial, lead in unclear.items()]
            visible = max(lead.detectable for lead in unclear.values())
            findings.append(
                f"there is no clear difference from {listed(names, 'or')}, where this study "
                f"could have seen one of {visible:.1f} {self.metric}"
            )
        return findings

    def _whole_gain(self, gain: Lead) -> str:
        return (
            f"Its whole gain over {PAPER_METHOD} is "
            f"{gain.score:+.1f} {self.metric}, which is {'clear' if gain.clear else 'not clear'}."
        )


def answer(study: Study) -> Verdict | Ranking | None:
    return ranking(study) if study.description.compared else verdict(study)


def verdict(study: Study) -> Verdict | None:
    """None until the search is over, and at least two contenders have all their fresh seeds."""
    if not _has_ended(study):
        return None
    if final := study.standing_final:
        leads = {other: Lead(**lead) for other, lead in final.leads.items()}
        return Verdict(final.winner, metric_name(study.metric), final.runs, leads, final.left_out)
    entered = entrants(study.trials, study.search.finalists)
    if len(runs := _fresh_runs(study, entered)) < 2:
        return None
    winner, others = _winner_and_others(runs)
    paper = paper_method_for(study.trials, winner)
    paper_runs = _fresh_runs(study, [paper] if paper else [])
    # A sample's runs at several scales are one chance of luck with the sentences.
    first_runs, looks = study.with_role("search", "baseline"), study.search.looks
    tried = sum(trial.promotes is None for trial in first_runs)

    def measure() -> list[dict[str, float]]:
        # The baselines have the winner's settings, and so whatever luck those had.
        alike = {t.sample.identity for t in first_runs if t.scale == 1 and same_settings(t, winner)}
        chances = len(alike) if all(same_settings(t, winner) for t in others) else tried
        leads = _leads(study, runs, winner, others, chances)
        if paper in paper_runs:
            leads.append(_gain(study, runs, winner, paper_runs, tried))
        return [asdict(lead) for lead in leads]

    name = name_of(numbers(runs), numbers(paper_runs), tried, *looks[1:])
    records = study.store.record(f"{study.key}/verdicts/{name}", measure)
    leads = {other: Lead(**r) for other, r in zip([*others, *paper_runs], records, strict=True)}
    fair = {other: leads[other] for other in others if same_settings(other, winner)}
    return Verdict(
        winner,
        metric_name(study.metric),
        runs | paper_runs,
        fair,
        [trial for trial in (*entered, *filter(None, [paper])) if trial not in runs | paper_runs],
        next(((trial, leads[trial]) for trial in paper_runs), None),
        next(
            ((trial, leads[trial]) for trial in others if not (trial in fair or trial.baseline)),
            None,
        ),
        bool(winner.baseline) and not all(map(is_schedule_key, study.description.searched)),
        {trial: leads[trial] for trial in others if trial.baseline and trial not in fair},
    )


def in_doubt(study: Study) -> dict[Trial, int]:
    """The fresh seeds that contenders should have at the final's next look, if it needs one."""
    if len(study.search.looks) == 1 or not (found := verdict(study)):
        return {}
    seeds = {trial: len(runs) for trial, runs in found.runs.items()}
    leads = {gap.other: gap.lead for gap in found.gaps}
    return seeds_wanted(seeds, found.winner, leads, study.search.looks)


def best_trial(study: Study, found: Verdict | Ranking | None) -> Trial | None:
    """The verdict's winner or, without one, the best score so far at full length."""
    if found:
        return found.winner
    scored = (t for t in study.with_role("search", "baseline") if t.state == "complete")
    scored = (t for t in scored if t.scale == 1 and t.baseline != PAPER_METHOD)
    trials = [*scored]
    best = max(trials, key=lambda t: (t.valid_score or 0, t.role == "search"), default=None)
    twins = (t for t in trials if t.baseline and best and t.sample.identity == best.sample.identity)
    return next(twins, best)


def _has_ended(study: Study) -> bool:
    return study.search.first_seeds > 0 and all(trial.finished for trial in study.trials)


def _fresh_runs(study: Study, trials: list[Trial]) -> Runs:
    """The runs of those trials that are complete on every fresh seed."""
    return complete_runs({t: fresh_runs(study.trials, t, study.search.looks) for t in trials})


def _winner_and_others(runs: Runs) -> tuple[Trial, list[Trial]]:
    winner = leader({trial: [run.valid_score or 0 for run in own] for trial, own in runs.items()})
    others = [trial for trial in runs if trial is not winner]
    return winner, [trial for trial in others if trial.baseline] or others


def _leads(study: Study, runs: Runs, winner: Trial, others: list[Trial], tried: int) -> list[Lead]:
    groups = [with_others((winner, other), runs) for other in others]
    tails = Tails.of_winner(len(runs), tried, len(others), len(study.search.looks))
    return measured_leads(study, valid_records(study, runs), groups, tails)


def _gain(study: Study, runs: Runs, winner: Trial, paper_runs: Runs, tried: int) -> Lead:
    (paper,) = paper_runs
    if paper.sample.identity == winner.sample.identity:
        return Lead(0, 0, 0, 0)
    # A contender with the very same weights would make seed noise look smaller than it is.
    weights = paper.sample.graph.student.identity
    apart = (t for t in runs if t is winner or t.sample.graph.student.identity != weights)
    return _leads(study, {t: runs[t] for t in apart} | paper_runs, winner, [paper], tried)[0]
