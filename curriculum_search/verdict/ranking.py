"""The result of `compare`: each recipe's *lead*, or difference in mean score, over the first."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from curriculum_search.formatting import format_count
from curriculum_search.policy.final import confirmations_by_seed
from curriculum_search.study.display import join_names, metric_name, short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from curriculum_search.verdict.leads import (
    FinalResult,
    PairedLead,
    best_contender,
    complete_runs,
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
    def explain_absence(study: Study, best_score: str) -> str:
        return "A run of the first recipe has failed, so there is no lead over it to give."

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

    def _sentences(self) -> list[str]:
        first, runs = next(iter(self.runs.items()))
        opening = f"{short_name(first)} scores {mean_score(runs):.1f} {self.metric}"
        sentences = [f"Over {format_count(len(runs), 'seed')}, {opening}."]
        sentences += map(self._describe_lead, self.paired_leads)
        if self.left_out:
            names = join_names([short_name(trial) for trial in self.left_out], "and")
            sentences.append(f"A failed run kept {names} out.")
        return sentences

    def _describe_lead(self, paired: PairedLead) -> str:
        """Return a sentence on how one recipe compares with the first."""
        name = short_name(paired.trial)
        lead = paired.lead
        if paired.seeds < len(self.runs[paired.other]):
            name = f"On the {format_count(paired.seeds, 'seed')} that both have, {name}"
        if not lead.is_tested:
            return f"{name} differs from it by {lead.score:+.1f}, but {lead.requirement}."
        if lead.excludes_zero:
            side = "ahead of" if lead.is_clear_gain else "behind"
            return f"{name} is clearly {side} it, by {abs(lead.score):.1f}."
        if not lead.detectable:
            return f"{name} scores the very same."
        return (
            f"{name} shows no clear difference from it, where this comparison could have seen one "
            f"of {lead.detectable:.1f}."
        )
