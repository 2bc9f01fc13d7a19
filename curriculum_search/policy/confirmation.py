"""Which trials are trained again on fresh seeds, for the verdict to rest on."""

from collections.abc import Sequence

from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import FINALISTS
from curriculum_search.study.trial import Trial


def contenders(trials: Sequence[Trial]) -> list[Trial]:
    """The search's best trials, and the baselines."""
    complete = [trial for trial in trials if trial.state == "complete"]
    searched = [trial for trial in complete if trial.role == "search"]
    finalists = sorted(searched, key=lambda trial: -(trial.valid_score or 0))[:FINALISTS]
    return finalists + [trial for trial in complete if trial.role == "baseline"]


def confirmations(trials: Sequence[Trial], trial: Trial, seeds: int) -> dict[int, Trial | None]:
    """The trial's run on each fresh seed, or None where there is none yet.

    The seeds are the same for every contender, so that they can be compared seed by seed.
    """
    runs = {run.recipe.training.seed: run for run in trials if run.confirms == trial.number}
    first = trial.recipe.training.seed + 1
    return {seed: runs.get(seed) for seed in range(first, first + seeds)}


def missing_confirmations(trials: Sequence[Trial], seeds: int) -> list[tuple[Trial, Sample]]:
    return [
        (trial, _reseeded(trial, seed))
        for trial in contenders(trials)
        for seed, run in confirmations(trials, trial, seeds).items()
        if run is None
    ]


def _reseeded(trial: Trial, seed: int) -> Sample:
    training = trial.recipe.training.model_copy(update={"seed": seed})
    recipe = trial.recipe.model_copy(update={"training": training})
    return Sample(trial.params | {"training.seed": seed}, recipe)
