"""A comparison's answer: each recipe's lead over the first."""

from dataclasses import dataclass
from typing import Any

from curriculum_search.formatting import counted
from curriculum_search.policy.final import confirmations
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, Trial
from curriculum_search.study.words import called, listed, metric_name
from curriculum_search.verdict.leads import (
    Gap,
    Runs,
    best_contender,
    complete_runs,
    lost_runs,
    lost_runs_sentence,
    mean_score,
    measured_leads,
    numbers,
    seed_values,
    share_a_seed,
    valid_bleu,
    valid_score,
)
from curriculum_search.verdict.statistics import Lead, Tails
from trainers.files import name_of


@dataclass(frozen=True)
class Ranking:
    metric: str
    runs: Runs
    gaps: list[Gap]
    left_out: list[Trial]
    """The recipes of which a run failed by itself, or that share no seed with the first."""
    lost: list[Trial]
    """The runs that were lost to the machine."""
    seeds_name, noise = "seeds", "seed noise and the choice of sentences"

    @property
    def winner(self) -> Trial:
        return best_contender(self.runs, dict.fromkeys(self.runs, 1))

    @property
    def pairs(self) -> list[tuple[Trial, Trial]]:
        return [(gap.trial, gap.other) for gap in self.gaps]

    @property
    def sentence(self) -> str:
        first, runs = next(iter(self.runs.items()))
        opening = f"{called(first)} scores {mean_score(runs):.1f} {self.metric}"
        sentences = [
            f"Over {counted(len(runs), 'seed')}, {opening}.",
            *map(self._finding, self.gaps),
        ]
        if self.left_out:
            sentences.append(
                f"A failed run kept {listed([*map(called, self.left_out)], 'and')} out."
            )
        if self.lost:
            sentences.append(lost_runs_sentence(self.lost))
        return " ".join(sentences)

    def as_json(self) -> dict[str, Any]:
        recipes = [
            {
                "name": called(trial),
                "scores": [run.valid_score for run in own],
                "mean": mean_score(own),
                "seed_values": seed_values(own),
            }
            for trial, own in self.runs.items()
        ]
        leads = [
            {"name": called(gap.trial)} | gap.as_json(valid_score, valid_bleu) for gap in self.gaps
        ]
        return {"verdict": {"sentence": self.sentence}, "recipes": recipes, "leads": leads}

    def _finding(self, gap: Gap) -> str:
        name, lead = called(gap.trial), gap.lead
        if gap.seeds < len(self.runs[gap.other]):
            name = f"On the {counted(gap.seeds, 'seed')} that both have, {name}"
        if not lead.is_tested:
            return f"{name} differs from it by {lead.score:+.1f}, but {lead.requirement}."
        if lead.excludes_zero:
            side = "ahead of" if lead.clear else "behind"
            return f"{name} is clearly {side} it, by {abs(lead.score):.1f}."
        if not lead.detectable:
            return f"{name} scores the very same."
        return (
            f"{name} shows no clear difference from it, where this comparison could have seen one "
            f"of {lead.detectable:.1f}."
        )


def ranking(study: Study) -> Ranking | None:
    """None until every run has ended, or if the first recipe has failed."""
    entered = study.with_role(Role.BASELINE)
    repeats = study.search.first_seeds - 1
    attempts = {t: [t, *confirmations(study.trials, t, repeats).values()] for t in entered}
    runs = complete_runs(attempts)
    if not (entered and runs.get(entered[0]) and all(trial.finished for trial in study.trials)):
        return None
    first = entered[0]
    runs = {trial: own for trial, own in runs.items() if share_a_seed(runs, trial, first)}
    pairs = [[trial, first] for trial in runs if trial is not first]
    records = study.store.record(
        f"{study.key}/rankings/{name_of(numbers(runs))}",
        lambda: measured_leads(study, runs, pairs, Tails.of_pairs(len(pairs))),
    )
    gaps = [
        Gap.of(runs, trial, first, Lead(**record))
        for (trial, _), record in zip(pairs, records, strict=True)
    ]
    left_out = [trial for trial in entered if trial not in runs]
    return Ranking(metric_name(study.metric), runs, gaps, left_out, lost_runs(attempts))
