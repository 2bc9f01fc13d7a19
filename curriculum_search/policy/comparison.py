"""A comparison's policy, which has nothing to choose: every recipe on every seed, to its end."""

from collections.abc import Sequence

from curriculum_search.policy.final import confirmations, reseeded
from curriculum_search.policy.phase import Proposal
from curriculum_search.space.sample import Sample
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.trial import Role, Trial


class ComparisonPolicy:
    """A recipe's first run is a baseline with its name, and its other runs confirm that."""

    ending = None

    def __init__(self, comparison: StudySpec, trials: Sequence[Trial]) -> None:
        self._comparison, self._trials = comparison, trials

    def propose(self, workers: int, idle: bool) -> list[Proposal]:
        comparison, firsts = self._comparison, {t.baseline: t for t in self._trials if t.baseline}
        first_seed = comparison.first_seed
        samples = {
            name: Sample({"training.seed": first_seed}, space.typical.recipe.reseeded(first_seed))
            for name, space in comparison.compared.items()
            if name not in firsts
        }
        if samples:
            return [Proposal(Role.BASELINE, s, baseline=n, compared=n) for n, s in samples.items()]
        others = comparison.search.first_seeds - 1
        return [
            Proposal(Role.CONFIRMATION, reseeded(first, seed), confirms=first.number, compared=name)
            for name, first in firsts.items()
            for seed, run in confirmations(self._trials, first, others).items()
            if run is None
        ]

    def untried(self) -> list[Sample]:
        return []
