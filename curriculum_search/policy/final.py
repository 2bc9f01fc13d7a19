"""The runs that follow a search: its baselines, the paper's method, and the fresh seeds."""

from collections.abc import Mapping, Sequence

from curriculum_search.policy.baselines import PAPER_METHOD, baselines, paper_method
from curriculum_search.policy.confirmation import (
    confirmations,
    contenders,
    paper_method_for,
    reseeded,
)
from curriculum_search.policy.proposal import Proposal
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Trial


def missing_baselines(space: Space, trials: Sequence[Trial], sample: Sample) -> list[Proposal]:
    added = {(t.baseline, t.sample.identity, t.derived_from) for t in trials if t.baseline}
    proposals = []
    for name, baseline in baselines(sample, space).items():
        origin = sample.settings_identity if name in space.search.own_baselines else None
        if (name, baseline.identity, origin) not in added:
            proposals.append(Proposal("baseline", baseline, baseline=name, derived_from=origin))
    return proposals


def references(space: Space, trials: Sequence[Trial], best: Trial) -> list[Proposal]:
    # Where a baseline is the best for want of trials, the others are there already.
    proposals = [] if best.baseline else missing_baselines(space, trials, best.sample)
    needs_paper = space.search.built_in_baselines and space.search.confirm_seeds
    if needs_paper and not paper_method_for(trials, best):
        sample = paper_method(space.typical, best.steps)
        proposals.append(Proposal("baseline", sample, baseline=PAPER_METHOD))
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
        Proposal("confirmation", reseeded(trial, seed), confirms=trial.number)
        for trial, seeds in wanted.items()
        for seed, run in confirmations(trials, trial, seeds).items()
        if run is None
    ]
