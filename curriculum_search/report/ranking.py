"""A comparison's answer: each recipe's lead over the first."""

from dataclasses import asdict, dataclass

from curriculum_search.policy.confirmation import confirmations
from curriculum_search.policy.statistics import Lead
from curriculum_search.report.leads import Gap, Runs, mean_score, numbers, paired_leads
from curriculum_search.report.words import called, listed, metric_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.files import name_of


@dataclass(frozen=True)
class Ranking:
    metric: str
    runs: Runs
    gaps: list[Gap]
    left_out: list[Trial]
    """The recipes of which a run failed."""
    seeds_name = "seeds"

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
    entered, runs, seeds = study.with_role("baseline"), {}, study.search.confirm_seeds
    for trial in entered:
        own = [trial, *confirmations(study.trials, trial, seeds - 1).values()]
        if len(complete := [run for run in own if run and run.state == "complete"]) == seeds:
            runs[trial] = complete
    if not (entered and entered[0] in runs and all(trial.finished for trial in study.trials)):
        return None
    pairs = [(trial, entered[0]) for trial in list(runs)[1:]]

    def measure() -> list[dict[str, float]]:
        records = {trial: [*map(study.scores, own)] for trial, own in runs.items()}
        return [*map(asdict, paired_leads(study, records, pairs, "valid"))]

    leads = study.store.record(f"{study.key}/rankings/{name_of(numbers(runs))}", measure)
    gaps = [Gap(*pair, Lead(**lead)) for pair, lead in zip(pairs, leads, strict=True)]
    left_out = [trial for trial in entered if trial not in runs]
    return Ranking(metric_name(study.metric), runs, gaps, left_out)
