"""The runs that follow a search: its baselines, the paper's method, and the fresh seeds."""

from collections.abc import Mapping, Sequence

from curriculum_search.policy.baselines import baselines, paper_method
from curriculum_search.policy.phase import Proposal
from curriculum_search.space.sample import Sample
from curriculum_search.space.settings import FINALISTS, SearchSettings
from curriculum_search.space.space import Space
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial


def missing_baselines(space: Space, trials: Sequence[Trial], sample: Sample) -> list[Proposal]:
    added = {(t.baseline, t.sample.identity, t.derived_from) for t in trials if t.baseline}
    proposals = []
    for name, baseline in baselines(sample, space).items():
        origin = sample.settings_identity if name in space.search.own_baselines else None
        if (name, baseline.identity, origin) not in added:
            proposals.append(Proposal(Role.BASELINE, baseline, baseline=name, derived_from=origin))
    return proposals


def references(space: Space, trials: Sequence[Trial], best: Trial) -> list[Proposal]:
    # Where a baseline is the best for want of trials, the others are there already.
    proposals = [] if best.baseline else missing_baselines(space, trials, best.sample)
    needs_paper = space.search.built_in_baselines and space.search.confirm_seeds
    if needs_paper and not paper_method_for(trials, best):
        sample = paper_method(space.typical, best.steps)
        proposals.append(Proposal(Role.BASELINE, sample, baseline=PAPER_METHOD))
    return proposals


def first_look(space: Space, trials: Sequence[Trial], best: Trial) -> list[Proposal]:
    paper = paper_method_for(trials, best)
    entered = contenders(trials, space.search.finalists) + (
        [paper] if paper and paper.state == "complete" else []
    )
    return fresh_seeds(trials, dict.fromkeys(entered, space.search.first_seeds))


def fresh_seeds(trials: Sequence[Trial], wanted: Mapping[Trial, int]) -> list[Proposal]:
    """The runs that bring each of these to so many."""
    return [
        Proposal(Role.CONFIRMATION, reseeded(trial, seed), confirms=trial.number)
        for trial, seeds in wanted.items()
        for seed, run in confirmations(trials, trial, seeds).items()
        if run is None
    ]


def reserved_seeds(search: SearchSettings) -> int:
    """A budget keeps room for a second look. Any later ones get what is left."""
    return search.looks[:2][-1]


def confirmation_count(search: SearchSettings, samples: int, rivals: int, seeds: int) -> int:
    """Past the first look, only the leader and those that it is measured against go on."""
    finalists, references = min(samples, search.finalists), reference_count(search, rivals)
    going_on = references + (1 if rivals else finalists)
    return (finalists + references) * search.first_seeds + going_on * (seeds - search.first_seeds)


def reference_count(search: SearchSettings, rivals: int) -> int:
    """So many baselines, and the paper's method."""
    return rivals + bool(search.built_in_baselines and search.confirm_seeds)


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
    baselines = [t for t in trials if t.role is Role.BASELINE and not t.is_paper_method]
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
    runs = (t for t in trials if t.is_paper_method and t.steps == trial.steps)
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
