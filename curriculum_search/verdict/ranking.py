"""The result of `compare`: each recipe's *lead*, or difference in mean score, over the first."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import confirmations_by_seed
from curriculum_search.study.display import metric_name, short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from curriculum_search.verdict.leads import (
    FinalResult,
    PairedLead,
    best_contender,
    complete_runs,
    format_difference,
    lost_runs,
    mean_score,
    measure_leads,
    run_numbers,
    seed_values,
    share_a_seed,
    valid_bleu,
    valid_score,
)
from curriculum_search.verdict.statistics import Lead, TailProbabilities
from trainers.files import content_hash


@dataclass(frozen=True)
class Ranking(FinalResult):
    """The result of a comparison of fixed recipes on the same seeds, relative to the first."""

    seeds_name = "seeds"
    noise_description = "seed noise and the choice of sentences"
    lead_heading = "lead over {}"
    pools_seed_noise = False
    empty_json: ClassVar[dict[str, Any]] = {"verdict": None, "recipes": [], "leads": []}

    @classmethod
    def of(cls, study: Study) -> Self | None:
        """Return the ranking; None until every run has ended, or if the first recipe failed."""
        recipe_trials = study.with_role(Role.BASELINE)
        if not recipe_trials or not all(trial.finished for trial in study.trials):
            return None
        first = recipe_trials[0]
        num_repeats = study.search.initial_seed_count - 1
        attempts = {
            trial: [trial, *confirmations_by_seed(study.trials, trial, num_repeats).values()]
            for trial in recipe_trials
        }
        runs = complete_runs(attempts)
        if not runs.get(first):
            return None
        runs = {trial: runs[trial] for trial in runs if share_a_seed(runs, trial, first)}
        rivals = [trial for trial in runs if trial is not first]
        pairs = [[rival, first] for rival in rivals]
        records = study.store.record(
            f"{study.key}/rankings/{content_hash(run_numbers(runs))}",
            lambda: measure_leads(study, runs, pairs, TailProbabilities.of_pairs(len(pairs))),
        )
        return cls(
            best_contender(runs, dict.fromkeys(runs, 1)),
            metric_name(study.metric),
            runs,
            {rival: Lead(**record) for rival, record in zip(rivals, records, strict=True)},
            left_out=[trial for trial in recipe_trials if trial not in runs],
            lost=lost_runs(attempts),
        )

    @staticmethod
    def explain_absence(study: Study) -> str:
        return "A run of the first recipe failed, so the others cannot be compared with it."

    @staticmethod
    def reference(study: Study, best: Trial | None) -> tuple[Trial | None, str]:
        return study.trials[0], short_name(study.trials[0])

    @staticmethod
    def rival_in(paired: PairedLead) -> Trial:
        return paired.trial

    def as_json(self) -> dict[str, Any]:
        recipes = [
            {
                "name": short_name(trial),
                "scores": [run.valid_score for run in runs],
                "mean": mean_score(runs),
                "seed_values": seed_values(runs),
            }
            for trial, runs in self.runs.items()
        ]
        leads = [
            {"name": short_name(paired.trial)} | paired.as_json(valid_score, valid_bleu)
            for paired in self.paired_leads
        ]
        return {"verdict": {"sentence": self.sentence}, "recipes": recipes, "leads": leads}

    def _pair(self, rival: Trial) -> tuple[Trial, Trial]:
        return rival, next(iter(self.runs))

    @property
    def comparisons(self) -> list[str]:
        paired_leads = sorted(self.paired_leads, key=lambda paired: paired.trial is not self.winner)
        noisy_leads = (
            lead for lead in self.leads.values() if lead.is_tested and not lead.excludes_zero
        )
        return [*map(self._describe_lead, paired_leads), *self._sensitivity(noisy_leads)]

    @property
    def caveats(self) -> list[str]:
        first = next(iter(self.runs))
        if len(self.runs) < 3 or self.winner is first:
            return super().caveats
        return [
            f"Each recipe is tested only against the first, {short_name(first)}. To test "
            f"{short_name(self.winner)} against the others, list it first.",
            *super().caveats,
        ]

    def _describe_lead(self, paired: PairedLead) -> str:
        """Return a sentence on how one recipe compares with the first."""
        name = short_name(paired.trial)
        first_name = short_name(paired.other)
        lead = paired.lead
        if paired.seeds < len(self.runs[paired.other]):
            name = f"On the {format_count(paired.seeds, 'seed')} that both have, {name}"
        if not (lead.score or lead.detectable):
            return f"{name} scores exactly the same as {first_name}."
        side = "behind" if lead.score < 0 else "ahead of"
        amount = f"{format_difference(abs(lead.score))} {self.metric}"
        if lead.excludes_zero:
            return f"{name} is clearly {side} {first_name}, by {amount}: too much to be noise."
        reason = "" if lead.is_tested else f": {lead.requirement}"
        return f"{name} is {amount} {side} {first_name}, which could be noise{reason}."
