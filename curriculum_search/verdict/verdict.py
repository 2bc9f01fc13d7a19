"""A search's answer. It rests on fresh seeds alone, since the best of many scores is part luck."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import (
    confirmation_runs,
    entrants,
    paper_method_trial,
    same_settings,
)
from curriculum_search.study.display import join_names, metric_name, short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial
from curriculum_search.verdict.leads import (
    Attempts,
    FinalResult,
    PairedLead,
    RunsByContender,
    best_contender,
    complete_runs,
    lost_runs,
    mean_score,
    measured_leads,
    run_numbers,
    share_a_seed,
    valid_bleu,
    valid_score,
    with_others,
)
from curriculum_search.verdict.ranking import Ranking
from curriculum_search.verdict.statistics import Lead, TailProbabilities, next_seed_counts
from trainers.config.registry import is_schedule_key
from trainers.files import content_hash


@dataclass(frozen=True)
class Verdict(FinalResult):
    """A search's answer. The reference is the winner.

    `leads` has its lead over each baseline or, with none, over the other finalist. Each of those
    differs from it in schedule alone.
    """

    over_paper: tuple[Trial, Lead] | None = None
    """Its whole gain over the paper's method."""
    over_runner_up: tuple[Trial, Lead] | None = None
    """With no baselines, its lead over a finalist that differs in more than schedule."""
    has_searched_settings: bool = False
    """Whether the winner is a baseline that took its other settings from a searched trial."""
    over_others: dict[Trial, Lead] = field(default_factory=dict)
    """Its lead over each baseline that differs in more than schedule, as a user's own may."""
    over_finalists: dict[Trial, Lead] = field(default_factory=dict)
    """Its lead over each remaining finalist."""

    seeds_name = "fresh seeds"
    noise_description = "seed noise and the choice of sentences, and the picking of a winner"
    lead_heading = "{}'s lead"
    pools_seed_noise = True
    empty_json: ClassVar[dict[str, Any]] = {"verdict": None}

    @classmethod
    def of(cls, study: Study) -> "Verdict | None":
        return compute_verdict(study)

    @staticmethod
    def explain_absence(study: Study, best_score: str) -> str:
        opening = f"{best_score}, on one seed. That is no verdict"
        entered = entrants(study.trials, study.search.finalists)
        if study.search.initial_seed_count and len(entered) == 1:
            return (
                f"{opening}: {short_name(entered[0])} was the final's only contender, and a verdict "
                "needs two that differ. Search more samples, raise search.finalists, or add a "
                "baseline that differs from it."
            )
        return (
            f"{opening}: the best of many scores is partly luck. "
            "search.confirm_seeds tests it against other trials on fresh seeds."
        )

    @staticmethod
    def reference(study: Study, best: Trial | None) -> tuple[Trial | None, str]:
        return best, "the winner"

    @staticmethod
    def rival_in(gap: PairedLead) -> Trial:
        return gap.other

    def as_json(self) -> dict[str, Any]:
        def lead_over(rival: Trial) -> dict[str, Any]:
            gap = self._gap(rival)
            names = {"over": rival.number, "baseline": rival.baseline}
            return names | gap.as_json(valid_score, valid_bleu) | {"clear": gap.lead.is_clear_gain}

        leads = {
            "leads": [lead_over(rival) for rival in self.leads],
            "over_others": [lead_over(rival) for rival in self.over_others],
            "over_finalists": [lead_over(rival) for rival in self.over_finalists],
            "over_paper": self.over_paper and lead_over(self.over_paper[0]),
            "over_runner_up": self.over_runner_up and lead_over(self.over_runner_up[0]),
        }
        return {"verdict": {"sentence": self.sentence, **leads}}

    @property
    def _all_leads(self) -> dict[Trial, Lead]:
        return self._over_contenders | dict(filter(None, [self.over_paper]))

    @property
    def _over_contenders(self) -> dict[Trial, Lead]:
        over_runner_up = dict(filter(None, [self.over_runner_up]))
        return self.leads | self.over_others | over_runner_up | self.over_finalists

    def _pair(self, rival: Trial) -> tuple[Trial, Trial]:
        return self.winner, rival

    def _sentences(self) -> list[str]:
        runs = self.runs[self.winner]
        settings = (
            ", with the settings that the search found," if self.has_searched_settings else ""
        )
        opening = (
            f"{short_name(self.winner)}{settings} scored best, with {mean_score(runs):.1f} "
            f"{self.metric} over {format_count(len(runs), 'fresh seed')}"
        )
        findings = self._findings(self._over_contenders)
        for cause, is_too_slow in (("a failed run", False), ("search.max_latency_ms", True)):
            names = [
                short_name(trial) for trial in self.left_out if trial.is_too_slow == is_too_slow
            ]
            if names:
                findings.append(f"{cause} kept {join_names(names, 'and')} out")
        ending = f": {', and '.join(findings)}." if findings else "."
        sentences = [f"{opening[0].upper()}{opening[1:]}{ending}"]
        if self.over_runner_up:
            sentences.append("The two differ in more than their schedules.")
        elif self.over_others:
            unlike = join_names([short_name(trial) for trial in self.over_others], "and")
            sentences.append(f"It differs from {unlike} in more than schedule.")
        elif self.over_paper:
            sentences.append("That compares schedules alone.")
        if self.over_paper:
            sentences.append(self._whole_gain(*self.over_paper))
        return sentences

    def _on_seeds(self, rival: Trial) -> str:
        """Return words for the seeds of a lead, where they are not all of the winner's."""
        seeds = self._gap(rival).seeds
        return f" on {format_count(seeds, 'seed')}" if seeds < len(self.runs[self.winner]) else ""

    def _findings(self, leads: dict[Trial, Lead]) -> list[str]:
        names = {
            trial: f"{short_name(trial)} ({lead.score:+.1f}{self._on_seeds(trial)})"
            for trial, lead in leads.items()
        }
        clear = [names[trial] for trial, lead in leads.items() if lead.is_clear_gain]
        unclear = [
            trial for trial, lead in leads.items() if lead.is_tested and not lead.is_clear_gain
        ]
        untested: dict[str, list[str]] = {}
        for trial, lead in leads.items():
            if not lead.is_tested:
                untested.setdefault(lead.requirement, []).append(names[trial])
        findings = [f"it is clearly ahead of {join_names(clear, 'and')}"] if clear else []
        if unclear:
            rivals = join_names([names[trial] for trial in unclear], "or")
            detectable = max(leads[trial].detectable for trial in unclear)
            findings.append(
                f"there is no clear difference from {rivals}, where this study "
                f"could have seen one of {detectable:.1f} {self.metric}"
            )
        for requirement, over in untested.items():
            findings.append(
                f"its lead over {join_names(over, 'and')} is untested, since {requirement}"
            )
        return findings

    def _whole_gain(self, paper: Trial, gain: Lead) -> str:
        finding = "clear" if gain.is_clear_gain else "not clear"
        if not gain.is_tested:
            finding = f"untested, since {gain.requirement}"
        size = f"{gain.score:+.1f} {self.metric}{self._on_seeds(paper)}"
        return f"Its whole gain over {PAPER_METHOD} is {size}, which is {finding}."


def final_result_type(study: Study) -> type[FinalResult]:
    """Return the kind of answer that the study gives."""
    return Ranking if study.description.compared else Verdict


def final_result(study: Study) -> FinalResult | None:
    """Return the study's verdict or ranking, or None if its runs do not give one."""
    return final_result_type(study).of(study)


def compute_verdict(study: Study) -> Verdict | None:
    """None until the search is over, and two contenders have been compared on a fresh seed."""
    if not _has_ended(study):
        return None
    if final := study.stored_final:
        leads = {other: Lead(**lead) for other, lead in final.leads.items()}
        standing = Verdict(
            final.winner, metric_name(study.metric), final.runs, leads, left_out=final.left_out
        )
        return _with_finalists(study, standing, final.runs)
    entered = entrants(study.trials, study.search.finalists)
    attempts = _attempts(study, entered)
    runs = complete_runs(attempts)
    # A contender that diverged has been compared, and has lost.
    compared = [trial for trial, own in attempts.items() if all(own)]
    if len(compared) < 2 or not any(runs.values()):
        return None
    winner = best_contender(runs, {trial: len(own) for trial, own in attempts.items()})
    rivals = [trial for trial in runs if trial is not winner]
    if not all(share_a_seed(runs, winner, rival) for rival in rivals):
        return None
    others = [trial for trial in rivals if trial.baseline] or rivals
    paper = paper_method_trial(study.trials, winner)
    paper_attempts = _attempts(study, [paper] if paper else [])
    paper_runs = {
        trial: own
        for trial, own in complete_runs(paper_attempts).items()
        if share_a_seed(runs | {trial: own}, winner, trial)
    }
    lost = lost_runs({**attempts, **paper_attempts})

    def measure() -> list[dict[str, Any]]:
        chances = _chances(study, winner, others)
        records = _leads(study, runs, winner, others, chances, claims=len(rivals))
        if paper_runs:
            records.append(_gain(study, runs, winner, paper_runs))
        return records

    # A lost run keeps its contender in the final, so equal complete runs may give another winner.
    name = content_hash(
        run_numbers(runs),
        run_numbers(paper_runs),
        _samples_tried(study),
        *study.search.analysis_seed_counts[1:],
        *([run.number] for run in lost),
    )
    records = study.store.record(f"{study.key}/verdicts/{name}", measure)
    leads = {other: Lead(**r) for other, r in zip([*others, *paper_runs], records, strict=True)}
    fair = {other: leads[other] for other in others if same_settings(other, winner)}
    unlike = [(trial, leads[trial]) for trial in others if not (trial in fair or trial.baseline)]
    has_searched_settings = not all(map(is_schedule_key, study.description.searched))
    main = Verdict(
        winner,
        metric_name(study.metric),
        runs | paper_runs,
        fair,
        left_out=[t for t in (*entered, *filter(None, [paper])) if t not in runs | paper_runs],
        over_paper=next(((trial, leads[trial]) for trial in paper_runs), None),
        over_runner_up=next(iter(unlike), None),
        has_searched_settings=bool(winner.baseline) and has_searched_settings,
        over_others={
            trial: leads[trial] for trial in others if trial.baseline and trial not in fair
        },
        over_finalists=dict(unlike[1:]),
        lost=lost,
    )
    return _with_finalists(study, main, runs)


def seeds_for_next_analysis(study: Study) -> dict[Trial, int]:
    """The fresh seeds that contenders should have at the final's next look, if it needs one."""
    if len(study.search.analysis_seed_counts) == 1 or not (found := compute_verdict(study)):
        return {}
    seeds = {trial: len(runs) for trial, runs in found.runs.items()}
    leads = {gap.other: gap.lead for gap in found.paired_leads}
    return next_seed_counts(
        seeds, found.winner, leads, study.search.analysis_seed_counts, found.over_finalists
    )


def best_trial(study: Study, found: FinalResult | None) -> Trial | None:
    """The verdict's winner or, without one, the best score so far at full length."""
    if found:
        return found.winner
    scored = (t for t in study.with_role(Role.SEARCH, Role.BASELINE) if t.state == "complete")
    scored = (t for t in scored if t.scale == 1 and not t.is_paper_method)
    trials = [*scored]
    best = max(trials, key=lambda t: (t.valid_score or 0, t.role is Role.SEARCH), default=None)
    twins = (
        t for t in trials if t.baseline and best and t.sample.fingerprint == best.sample.fingerprint
    )
    return next(twins, best)


def _has_ended(study: Study) -> bool:
    return study.search.initial_seed_count > 0 and all(trial.finished for trial in study.trials)


def _attempts(study: Study, trials: list[Trial]) -> Attempts:
    return {
        trial: confirmation_runs(study.trials, trial, study.search.analysis_seed_counts)
        for trial in trials
    }


def _samples_tried(study: Study) -> int:
    """A sample's runs at several scales are one chance of luck with the sentences."""
    return sum(trial.promotes is None for trial in study.with_role(Role.SEARCH, Role.BASELINE))


def _chances(study: Study, winner: Trial, others: list[Trial]) -> int:
    """The number of samples that could have led `others` by luck with the sentences."""
    if not all(same_settings(trial, winner) for trial in others):
        return _samples_tried(study)
    # They have the winner's settings, and so whatever luck those had.
    full_length = (
        trial for trial in study.with_role(Role.SEARCH, Role.BASELINE) if trial.scale == 1
    )
    return len({trial.sample.fingerprint for trial in full_length if same_settings(trial, winner)})


def _leads(
    study: Study, runs: RunsByContender, winner: Trial, others: list[Trial], tried: int, claims: int
) -> list[dict[str, Any]]:
    """Records of the winner's leads, widened for so many `claims`."""
    if not others:
        return []
    groups = [with_others((winner, other), runs) for other in others]
    tails = TailProbabilities.of_winner(
        len(runs), tried, claims, len(study.search.analysis_seed_counts)
    )
    return measured_leads(study, runs, groups, tails)


def _gain(
    study: Study, runs: RunsByContender, winner: Trial, paper_runs: RunsByContender
) -> dict[str, Any]:
    (paper,) = paper_runs
    if paper.sample.fingerprint == winner.sample.fingerprint:
        return Lead(0, 0, 0, 0).as_record()
    # A contender with the very same weights would make seed noise look smaller than it is.
    weights = paper.sample.graph.student.fingerprint
    apart = (t for t in runs if t is winner or t.sample.graph.student.fingerprint != weights)
    pooled = {trial: runs[trial] for trial in apart} | paper_runs
    return _leads(study, pooled, winner, [paper], _samples_tried(study), claims=1)[0]


def _with_finalists(study: Study, main: Verdict, runs: RunsByContender) -> Verdict:
    """The verdict, with the winner's lead over each contender of `runs` for which it has none."""
    winner = main.winner
    has_lead = {winner, *(gap.other for gap in main.paired_leads)}
    finalists = [trial for trial in runs if trial not in has_lead]
    if not finalists:
        return main
    chances = _chances(study, winner, finalists)

    def measure() -> list[dict[str, Any]]:
        return _leads(study, runs, winner, finalists, chances, claims=len(runs) - 1)

    name = content_hash(
        run_numbers(runs), winner.number, chances, study.search.analysis_seed_counts
    )
    try:
        records = study.store.record(f"{study.key}/finalists/{name}", measure)
    except OSError:  # a study from before these were stored may be read-only
        records = measure()
    leads = {trial: Lead(**record) for trial, record in zip(finalists, records, strict=True)}
    return replace(main, over_finalists=main.over_finalists | leads)
