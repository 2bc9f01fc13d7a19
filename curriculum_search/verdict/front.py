"""The Pareto front of a study: for each time limit, the best model that meets it."""

from dataclasses import dataclass
from itertools import groupby

from curriculum_search.policy.final import final_entrants
from curriculum_search.policy.phase import pareto_front, timed_trials
from curriculum_search.space.settings import Cost
from curriculum_search.study.display import join_names, metric_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import RunsByContender, mean_score
from trainers.curriculum.schedule import group_size


@dataclass(frozen=True)
class Front:
    """The models that no other outscores in the same time or less."""

    scores: dict[Trial, float]
    """Each model's validation score, fastest first."""
    num_seeds: int
    """The fresh seeds that the scores are means of; 0 if they are the search's own."""
    cost: Cost
    metric: str
    others: list[Trial]
    """The study's other complete trials."""

    @classmethod
    def of(cls, study: Study) -> "Front | None":
        """Return the front, or None if no complete trial was timed.

        Once a search of the front has ended, it rests on the final's fresh seeds alone.
        """
        timed = timed_trials(study.trials)
        cost = study.search.cost or "latency"
        runs = _confirmation_runs(study)
        scores = {trial: mean_score(runs.get(trial, [trial])) for trial in runs or timed}
        num_seeds = min(map(len, runs.values()), default=0)
        trials = pareto_front({trial: trial.cost_ms(cost) for trial in scores}, scores)
        if not trials:
            return None
        others = [trial for trial in timed if trial not in trials]
        front_scores = {trial: scores[trial] for trial in trials}
        return cls(front_scores, num_seeds, cost, metric_name(study.metric), others)

    def best_within(self, max_latency_ms: float) -> Trial | None:
        """Return the best model whose mean time for a single sentence is within the limit."""
        fast_enough = [trial for trial in self.scores if trial.cost_ms() <= max_latency_ms]
        return max(fast_enough, key=self.scores.__getitem__, default=None)

    @property
    def sentences(self) -> list[str]:
        """Sentences that say from which time limit each k is the best choice."""
        sentences = []
        unit = "ms a sentence" if self.cost == "latency" else "ms a sentence in full batches"
        for k, group in groupby(self.scores, key=lambda trial: trial.recipe.decoding.k):
            trials = list(group)
            scores = dict.fromkeys(f"{self.scores[trial]:.1f}" for trial in (trials[0], trials[-1]))
            sentences.append(
                f"From {trials[0].cost_ms(self.cost):.3g} {unit}, k = {k} is the best choice, with "
                f"{' to '.join(scores)} {self.metric}."
            )
            unit = "ms"
        front_ks = {trial.recipe.decoding.k for trial in self.scores}
        other_ks = sorted(
            {trial.recipe.decoding.k for trial in self.others} - front_ks, key=group_size
        )
        if other_ks:
            names = join_names([str(k) for k in other_ks], "or")
            sentences.append(f"No model with k = {names} was the best choice at any time limit.")
        return sentences


def _confirmation_runs(study: Study) -> RunsByContender:
    """Return the complete runs on fresh seeds of each model in the final of an ended search."""
    if not (study.search.cost and all(trial.finished for trial in study.trials)):
        return {}
    runs = {
        trial: [
            run for run in study.trials if run.confirms == trial.number and run.state == "complete"
        ]
        for trial in final_entrants(study.trials, study.search)
    }
    return runs if all(runs.values()) else {}
