"""Which trials are trained again on fresh seeds, for the verdict to rest on."""

from collections.abc import Sequence

from curriculum_search.policy.baselines import PAPER_METHOD
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import FINALISTS
from curriculum_search.study.trial import Trial


def ranked(trials: Sequence[Trial], scale: float = 1) -> list[Trial]:
    """The search's complete trials at one scale, best first."""
    searched = (t for t in trials if (t.role, t.state, t.scale) == ("search", "complete", scale))
    return sorted(searched, key=lambda trial: -(trial.valid_score or 0))


def entrants(trials: Sequence[Trial], places: int = FINALISTS) -> list[Trial]:
    """The finalists, and then the baselines that have the best one's settings.

    Beside baselines, a finalist too must differ from the best in schedule alone, so that whichever
    wins, its leads are the schedule's. One that equals a baseline is entered as that baseline.
    """
    searched = ranked(trials)
    baselines = [t for t in trials if t.role == "baseline" and t.baseline != PAPER_METHOD]
    if not (searched and baselines):
        return searched[:places] + baselines
    best = searched[0].sample.settings_identity
    baselines = [t for t in baselines if (t.derived_from or t.sample.settings_identity) == best]
    finalists = [trial for trial in searched if same_settings(trial, searched[0])][:places]
    taken = {trial.sample.identity for trial in baselines}
    return [trial for trial in finalists if trial.sample.identity not in taken] + baselines


def contenders(trials: Sequence[Trial], places: int = FINALISTS) -> list[Trial]:
    """The trials that may win."""
    return [trial for trial in entrants(trials, places) if trial.state == "complete"]


def lost_in_final(trials: Sequence[Trial], places: int = FINALISTS) -> list[Trial]:
    """Return the lost runs that the final needs: entrants, the paper's method and their repeats."""
    entered = entrants(trials, places)
    paper_runs = [paper_method_for(trials, trial) for trial in entered]
    numbers = {trial.number for trial in (*entered, *paper_runs) if trial}
    return [t for t in trials if t.lost and (t.number in numbers or t.confirms in numbers)]


def paper_method_for(trials: Sequence[Trial], trial: Trial) -> Trial | None:
    """The run of the paper's method at this trial's steps."""
    runs = (t for t in trials if t.baseline == PAPER_METHOD and t.steps == trial.steps)
    return next(runs, None)


def same_settings(one: Trial, other: Trial) -> bool:
    return one.sample.settings_identity == other.sample.settings_identity


def confirmations(trials: Sequence[Trial], trial: Trial, seeds: int) -> dict[int, Trial | None]:
    """The trial's run on each fresh seed, or None where there is none yet.

    The seeds are the same for every contender, so that they can be compared seed by seed.
    """
    runs = {run.recipe.training.seed: run for run in trials if run.confirms == trial.number}
    first = trial.recipe.training.seed + 1
    return {seed: runs.get(seed) for seed in range(first, first + seeds)}


def fresh_runs(trials: Sequence[Trial], trial: Trial, looks: Sequence[int]) -> list[Trial | None]:
    """Its runs on as many fresh seeds as it has been given, within the first and the last look."""
    runs = [*confirmations(trials, trial, looks[-1]).values()]
    return runs[: max(len(runs) - runs.count(None), looks[0])]


def reseeded(trial: Trial, seed: int) -> Sample:
    return Sample(trial.params | {"training.seed": seed}, trial.recipe.reseeded(seed))
