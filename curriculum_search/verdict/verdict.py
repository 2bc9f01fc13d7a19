"""The verdict of a search: the winner of its final, and how significant its leads are.

The *final* retrains the best searched trials (the *finalists*) and the baselines on fresh seeds.
Those trials are its *contenders*. The verdict rests on the fresh seeds alone, since the best of
many search scores is partly luck. A *lead* is the winner's mean score minus a rival's, with a 95%
confidence interval. *Settings* are the hyperparameters outside the curriculum's schedule.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import (
    confirmation_runs,
    final_entrants,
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
    format_difference,
    lost_runs,
    measure_leads,
    pooling_group,
    run_numbers,
    share_a_seed,
    valid_bleu,
    valid_score,
)
from curriculum_search.verdict.ranking import Ranking
from curriculum_search.verdict.statistics import Lead, TailProbabilities, next_seed_counts
from trainers.files import content_hash


@dataclass(frozen=True)
class Verdict(FinalResult):
    """The result of a search's final. Every lead is the winner's.

    `leads` has its lead over each baseline or, with no baselines, over the other finalist. Each of
    those differs from it in schedule alone.
    """

    over_paper: tuple[Trial, Lead] | None = None
    """The trial of the paper's untuned method, and the winner's lead over it."""
    over_runner_up: tuple[Trial, Lead] | None = None
    """The lead over a finalist that differs in more than schedule, if there are no baselines."""
    over_others: dict[Trial, Lead] = field(default_factory=dict)
    """The lead over each baseline that differs in more than schedule, as a custom one may."""
    over_finalists: dict[Trial, Lead] = field(default_factory=dict)
    """The lead over each remaining finalist."""
    compares_schedules: bool = True
    """False for a search of the front, whose contenders are meant to differ in size."""

    seeds_name = "fresh seeds"
    noise_description = "seed noise and the choice of sentences, and the picking of a winner"
    lead_heading = "{}'s lead"
    pools_seed_noise = True
    empty_json: ClassVar[dict[str, Any]] = {"verdict": None}

    @classmethod
    def of(cls, study: Study) -> "Verdict | None":
        return compute_verdict(study)

    @staticmethod
    def explain_absence(study: Study) -> str:
        contenders = final_entrants(study.trials, study.search)
        if study.search.initial_seed_count and len(contenders) == 1:
            return (
                f"There is no verdict: {short_name(contenders[0])} had nothing different to be "
                "compared with. Raise search.trials or search.finalists, or add a baseline that "
                "differs from it."
            )
        return (
            "There is no verdict: the best of many scores is partly luck. "
            "search.confirm_seeds retrains the best trials on fresh seeds to test that."
        )

    @staticmethod
    def reference(study: Study, best: Trial | None) -> tuple[Trial | None, str]:
        return best, "the winner"

    @staticmethod
    def rival_in(paired: PairedLead) -> Trial:
        return paired.other

    def as_json(self) -> dict[str, Any]:
        def lead_over(rival: Trial) -> dict[str, Any]:
            paired = self._paired_lead(rival)
            names = {"over": rival.number, "baseline": rival.baseline}
            return (
                names
                | paired.as_json(valid_score, valid_bleu)
                | {"clear": paired.lead.is_clear_gain}
            )

        leads = {
            "leads": [lead_over(rival) for rival in self.leads],
            "over_others": [lead_over(rival) for rival in self.over_others],
            "over_finalists": [lead_over(rival) for rival in self.over_finalists],
            "over_paper": lead_over(self.over_paper[0]) if self.over_paper else None,
            "over_runner_up": lead_over(self.over_runner_up[0]) if self.over_runner_up else None,
        }
        return {"verdict": {"sentence": self.sentence, **leads}}

    @property
    def _all_leads(self) -> dict[Trial, Lead]:
        over_paper = dict([self.over_paper]) if self.over_paper else {}
        return self._over_contenders | over_paper

    @property
    def _over_contenders(self) -> dict[Trial, Lead]:
        """Every lead but that over the paper's method, which cannot win the final."""
        over_runner_up = dict([self.over_runner_up]) if self.over_runner_up else {}
        return self.leads | self.over_others | over_runner_up | self.over_finalists

    def _pair(self, rival: Trial) -> tuple[Trial, Trial]:
        return self.winner, rival

    @property
    def comparisons(self) -> list[str]:
        leads = self._over_contenders
        clear = [rival for rival, lead in leads.items() if lead.is_clear_gain]
        sentences = []
        if clear:
            sentences.append(
                f"It is clearly ahead of {self._margins(clear)}: too much to be noise."
            )
        unclear_by_reason: dict[str, list[Trial]] = {}
        for rival, lead in leads.items():
            if not lead.is_clear_gain:
                reason = "" if lead.is_tested else f": {lead.requirement}"
                unclear_by_reason.setdefault(reason, []).append(rival)
        for reason, rivals in unclear_by_reason.items():
            sentences.append(f"It leads {self._margins(rivals)}, which could be noise{reason}.")
        sentences += self._sensitivity(
            lead for lead in leads.values() if lead.is_tested and not lead.is_clear_gain
        )
        if self.over_paper:
            sentences.append(self._describe_gain_over_paper(*self.over_paper))
        return sentences

    @property
    def caveats(self) -> list[str]:
        rivals = [self.over_runner_up[0]] if self.over_runner_up else [*self.over_others]
        if not (rivals and self.compares_schedules):
            return super().caveats
        names = join_names([short_name(trial) for trial in rivals], "and")
        return [
            f"The best model differs from {names} in more than its schedule, so the schedule may "
            "not be the cause of that lead.",
            *super().caveats,
        ]

    def _margins(self, rivals: list[Trial]) -> str:
        """Return the rivals with the winner's leads, as in `a by 1.5 BLEU and b by 0.9 BLEU`."""
        margins = [
            f"{short_name(rival)} by {format_difference(self._all_leads[rival].score)} "
            f"{self.metric}{self._seed_count_note(rival)}"
            for rival in rivals
        ]
        return join_names(margins, "and")

    def _seed_count_note(self, rival: Trial) -> str:
        """Return a note such as ` (on 2 seeds)` unless all leads have the winner's seeds."""
        if all(paired.seeds >= len(self.runs[self.winner]) for paired in self.paired_leads):
            return ""
        return f" (on {format_count(self._paired_lead(rival).seeds, 'seed')})"

    def _describe_gain_over_paper(self, paper: Trial, gain: Lead) -> str:
        rival = f"{PAPER_METHOD} (TCL-NAT as published, with nothing tuned)"
        if not (gain.score or gain.detectable):
            return f"It scores exactly the same as {rival}."
        side = "behind" if gain.score < 0 else "ahead of"
        amount = f"{format_difference(abs(gain.score))} {self.metric}{self._seed_count_note(paper)}"
        if gain.excludes_zero:
            return f"It is clearly {side} {rival}, by {amount}."
        reason = "" if gain.is_tested else f": {gain.requirement}"
        return f"It is {amount} {side} {rival}, which could be noise{reason}."


def final_result_type(study: Study) -> type[FinalResult]:
    """Return `Ranking` for a comparison, and `Verdict` for a search."""
    return Ranking if study.description.compared else Verdict


def final_result(study: Study) -> FinalResult | None:
    """Return the study's verdict or ranking, or None if its runs do not give one."""
    return final_result_type(study).of(study)


def compute_verdict(study: Study) -> Verdict | None:
    """Return the verdict; None until the search has ended and two contenders share a fresh seed."""
    if not _has_ended(study):
        return None
    stored = study.stored_final
    if stored:
        leads = {rival: Lead(**record) for rival, record in stored.leads.items()}
        verdict = Verdict(
            stored.winner, metric_name(study.metric), stored.runs, leads, left_out=stored.left_out
        )
        return _with_finalist_leads(study, verdict, stored.runs)
    attempts = _fresh_seed_attempts(study, final_entrants(study.trials, study.search))
    runs = complete_runs(attempts)
    # A contender that diverged has been compared, and has lost.
    compared = [trial for trial, trial_runs in attempts.items() if all(trial_runs)]
    if len(compared) < 2 or not any(runs.values()):
        return None
    seed_counts = {trial: len(trial_runs) for trial, trial_runs in attempts.items()}
    winner = best_contender(runs, seed_counts)
    if not all(share_a_seed(runs, winner, trial) for trial in runs if trial is not winner):
        return None
    return _with_finalist_leads(study, _main_verdict(study, winner, attempts, runs), runs)


def _main_verdict(
    study: Study, winner: Trial, attempts: Attempts, runs: RunsByContender
) -> Verdict:
    """Return the verdict with the leads over the paper's method and over the main rivals.

    Those are the baselines or, with none, the other finalists. The leads are stored on first use.
    """
    rivals = [trial for trial in runs if trial is not winner]
    main_rivals = [trial for trial in rivals if trial.baseline] or rivals
    paper = paper_method_trial(study.trials, winner)
    paper_attempts = _fresh_seed_attempts(study, [paper] if paper else [])
    paper_runs = {
        trial: trial_runs
        for trial, trial_runs in complete_runs(paper_attempts).items()
        if share_a_seed(runs | {trial: trial_runs}, winner, trial)
    }
    lost = lost_runs({**attempts, **paper_attempts})

    def measure() -> list[dict[str, Any]]:
        num_tried = _num_competing_samples(study, winner, main_rivals)
        records = _measure_winner_leads(study, runs, winner, main_rivals, num_tried, len(rivals))
        if paper_runs:
            records.append(_measure_gain_over_paper(study, runs, winner, paper_runs))
        return records

    # A lost run keeps its contender in the final, so equal complete runs may give another winner.
    record_name = content_hash(
        run_numbers(runs),
        run_numbers(paper_runs),
        _num_samples_tried(study),
        *study.search.analysis_seed_counts[1:],
        *([run.number] for run in lost),
    )
    records = study.store.record(f"{study.key}/verdicts/{record_name}", measure)
    leads = {
        rival: Lead(**record)
        for rival, record in zip([*main_rivals, *paper_runs], records, strict=True)
    }
    schedule_leads = {rival: leads[rival] for rival in main_rivals if same_settings(rival, winner)}
    other_rivals = [rival for rival in main_rivals if rival not in schedule_leads]
    finalist_leads = [(rival, leads[rival]) for rival in other_rivals if not rival.baseline]
    all_runs = runs | paper_runs
    return Verdict(
        winner,
        metric_name(study.metric),
        all_runs,
        schedule_leads,
        left_out=[trial for trial in (*attempts, *paper_attempts) if trial not in all_runs],
        over_paper=(paper, leads[paper]) if paper and paper_runs else None,
        over_runner_up=finalist_leads[0] if finalist_leads else None,
        over_others={rival: leads[rival] for rival in other_rivals if rival.baseline},
        over_finalists=dict(finalist_leads[1:]),
        lost=lost,
        compares_schedules=not study.search.cost,
    )


def seeds_for_next_analysis(study: Study) -> dict[Trial, int]:
    """Return each contender's number of seeds for the next interim analysis; empty if settled."""
    analysis_seed_counts = study.search.analysis_seed_counts
    if len(analysis_seed_counts) == 1:
        return {}
    verdict = compute_verdict(study)
    if verdict is None:
        return {}
    seed_counts = {trial: len(runs) for trial, runs in verdict.runs.items()}
    leads = {paired.other: paired.lead for paired in verdict.paired_leads}
    return next_seed_counts(
        seed_counts, verdict.winner, leads, analysis_seed_counts, verdict.over_finalists
    )


def best_trial(study: Study, result: FinalResult | None) -> Trial | None:
    """Return the final's winner or, without a result, the best full-length trial so far.

    If that trial's recipe is also a baseline's, the baseline is returned.
    """
    if result:
        return result.winner
    scored = [
        trial
        for trial in study.with_role(Role.SEARCH, Role.BASELINE)
        if trial.state == "complete" and trial.scale == 1 and not trial.is_paper_method
    ]
    if not scored:
        return None
    best = max(scored, key=lambda trial: (valid_score(trial), trial.role is Role.SEARCH))
    for trial in scored:
        if trial.baseline and trial.sample.fingerprint == best.sample.fingerprint:
            return trial
    return best


def _has_ended(study: Study) -> bool:
    """Return whether the study has a final, and all its trials have finished."""
    return study.search.initial_seed_count > 0 and all(trial.finished for trial in study.trials)


def _fresh_seed_attempts(study: Study, trials: list[Trial]) -> Attempts:
    """Return each trial's run on each fresh seed that it was given, or None where it has none."""
    return {
        trial: confirmation_runs(study.trials, trial, study.search.analysis_seed_counts)
        for trial in trials
    }


def _num_samples_tried(study: Study) -> int:
    """Return the number of samples tried. A promotion to a longer run is not counted again."""
    return sum(trial.promotes is None for trial in study.with_role(Role.SEARCH, Role.BASELINE))


def _num_competing_samples(study: Study, winner: Trial, rivals: list[Trial]) -> int:
    """Return how many samples could have led `rivals` by luck with the validation sentences."""
    if not all(same_settings(trial, winner) for trial in rivals):
        return _num_samples_tried(study)
    # The rivals have the winner's settings, and so whatever luck those had.
    full_length = (
        trial for trial in study.with_role(Role.SEARCH, Role.BASELINE) if trial.scale == 1
    )
    return len({trial.sample.fingerprint for trial in full_length if same_settings(trial, winner)})


def _measure_winner_leads(
    study: Study,
    runs: RunsByContender,
    winner: Trial,
    rivals: list[Trial],
    num_tried: int,
    num_leads: int,
) -> list[dict[str, Any]]:
    """Return the storable record of the winner's lead over each rival.

    The intervals are Bonferroni-corrected for the `num_leads` leads that the verdict reports, and
    for picking the winner from `num_tried` samples.
    """
    if not rivals:
        return []
    groups = [pooling_group((winner, rival), runs) for rival in rivals]
    tails = TailProbabilities.of_winner(
        len(runs), num_tried, num_leads, len(study.search.analysis_seed_counts)
    )
    return measure_leads(study, runs, groups, tails)


def _measure_gain_over_paper(
    study: Study, runs: RunsByContender, winner: Trial, paper_runs: RunsByContender
) -> dict[str, Any]:
    """Return the storable record of the winner's lead over the one trial in `paper_runs`."""
    (paper,) = paper_runs
    if paper.sample.fingerprint == winner.sample.fingerprint:
        return Lead(0, 0, 0, 0).as_record()
    # A contender with the very same weights would make seed noise look smaller than it is.
    paper_weights = paper.sample.graph.student.fingerprint
    pooled_trials = (
        trial
        for trial in runs
        if trial is winner or trial.sample.graph.student.fingerprint != paper_weights
    )
    pooled_runs = {trial: runs[trial] for trial in pooled_trials} | paper_runs
    return _measure_winner_leads(
        study, pooled_runs, winner, [paper], _num_samples_tried(study), num_leads=1
    )[0]


def _with_finalist_leads(study: Study, verdict: Verdict, runs: RunsByContender) -> Verdict:
    """Return the verdict with a lead added for each contender of `runs` that lacks one."""
    winner = verdict.winner
    has_lead = {winner, *(paired.other for paired in verdict.paired_leads)}
    finalists = [trial for trial in runs if trial not in has_lead]
    if not finalists:
        return verdict
    num_tried = _num_competing_samples(study, winner, finalists)

    def measure() -> list[dict[str, Any]]:
        return _measure_winner_leads(
            study, runs, winner, finalists, num_tried, num_leads=len(runs) - 1
        )

    record_name = content_hash(
        run_numbers(runs), winner.number, num_tried, study.search.analysis_seed_counts
    )
    try:
        records = study.store.record(f"{study.key}/finalists/{record_name}", measure)
    except OSError:  # a study from before these were stored may be read-only
        records = measure()
    leads = {trial: Lead(**record) for trial, record in zip(finalists, records, strict=True)}
    return replace(verdict, over_finalists=verdict.over_finalists | leads)
