"""A comparison's answer: each recipe's lead over the first."""

from dataclasses import asdict, dataclass
from typing import Any

from curriculum_search.policy.confirmation import confirmations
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
)
from curriculum_search.verdict.statistics import Lead, Tails
from trainers.files import name_of


@dataclass(frozen=True)
class Ranking:
    metric: str
    runs: Runs
    gaps: list[Gap]
    left_out: list[Trial]
    """The recipes of which a run failed."""
    seeds_name, noise = "seeds", "seed noise and the choice of sentences"

    @property
    def winner(self) -> Trial:
        return max(self.runs, key=lambda trial: mean_score(self.runs[trial]))

    @property
    def pairs(self) -> list[tuple[Trial, Trial]]:
        return [(gap.trial, gap.other) for gap in self.gaps]

    @property
    def sentence(self) -> str:
        first, runs = next(iter(self.runs.items()))
        opening = f"{called(first)} scores {mean_score(runs):.1f} {self.metric}"
        sentences = [f"Over {len(runs)} seeds, {opening}.", *map(self._finding, self.gaps)]
        if self.left_out:
            sentences.append(
                f"A failed run kept {listed([*map(called, self.left_out)], 'and')} out."
            )
        return " ".join(sentences)

    def as_json(self) -> dict[str, Any]:
        recipes = [
            {
                "name": called(trial),
                "scores": [run.valid_score for run in own],
                "mean": mean_score(own),
            }
            for trial, own in self.runs.items()
        ]
        leads = [{"name": called(gap.trial)} | gap.as_json(self.runs) for gap in self.gaps]
        return {"verdict": {"sentence": self.sentence}, "recipes": recipes, "leads": leads}

    def _finding(self, gap: Gap) -> str:
        name, lead = called(gap.trial), gap.lead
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
    entered, others = study.with_role("baseline"), study.search.first_seeds - 1
    runs = complete_runs(
        {t: [t, *confirmations(study.trials, t, others).values()] for t in entered}
    )
    if not (entered and entered[0] in runs and all(trial.finished for trial in study.trials)):
        return None
    pairs = [(trial, entered[0]) for trial in list(runs)[1:]]

    def measure() -> list[dict[str, float]]:
        records, groups = valid_records(study, runs), [*map(list, pairs)]
        return [*map(asdict, measured_leads(study, records, groups, Tails.of_pairs(len(pairs))))]

    leads = study.store.record(f"{study.key}/rankings/{name_of(numbers(runs))}", measure)
    gaps = [Gap(*pair, Lead(**lead)) for pair, lead in zip(pairs, leads, strict=True)]
    left_out = [trial for trial in entered if trial not in runs]
    return Ranking(metric_name(study.metric), runs, gaps, left_out)
