"""Which trials are trained again on fresh seeds, for the verdict to rest on."""

from curriculum_search.search.settings import FINALISTS
from curriculum_search.search.space import Sample
from curriculum_search.study import Study, Trial


def contenders(study: Study) -> list[Trial]:
    """The search's best trials, and the baselines."""
    complete = [trial for trial in study.trials if trial.state == "complete"]
    searched = [trial for trial in complete if trial.role == "search"]
    finalists = sorted(searched, key=lambda trial: -(trial.valid_bleu or 0))[:FINALISTS]
    return finalists + [trial for trial in complete if trial.role == "baseline"]


def fresh_seeds(study: Study, trial: Trial) -> list[int]:
    """The same for every contender, so that they can be compared seed by seed."""
    first = trial.recipe.training.seed + 1
    return list(range(first, first + study.search.confirm_seeds))


def confirmations(study: Study, trial: Trial) -> list[Trial | None]:
    """The trial's run on each fresh seed, or None where there is none yet."""
    runs = {run.recipe.training.seed: run for run in study.trials if run.confirms == trial.number}
    return [runs.get(seed) for seed in fresh_seeds(study, trial)]


def missing_confirmations(study: Study) -> list[tuple[Trial, Sample]]:
    return [
        (trial, _reseeded(trial, seed))
        for trial in contenders(study)
        for seed, run in zip(fresh_seeds(study, trial), confirmations(study, trial), strict=True)
        if run is None
    ]


def _reseeded(trial: Trial, seed: int) -> Sample:
    training = trial.recipe.training.model_copy(update={"seed": seed})
    recipe = trial.recipe.model_copy(update={"training": training})
    return Sample(trial.params | {"training.seed": seed}, recipe)
