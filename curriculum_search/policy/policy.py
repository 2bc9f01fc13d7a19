"""The policy, which chooses a study's trials by running its phases in order."""

from dataclasses import dataclass

from curriculum_search.policy.final import FinalPhase, FixedFinalPhase, SeedRule
from curriculum_search.policy.front import FrontPhase
from curriculum_search.policy.phase import Phase, Proposal, TimeLimit, TrialBudget, Trials
from curriculum_search.policy.schedules import SchedulesPhase
from curriculum_search.policy.settings import SettingsPhase
from curriculum_search.space.sample import Sample
from curriculum_search.space.spec import StudySpec


def phases_for(
    spec: StudySpec, seeds_wanted: SeedRule = dict, concluded_at: int | None = None
) -> list[Phase]:
    """Return a study's phases in order: settings, schedules and the final on fresh seeds.

    Under `search.cost`, the front takes the place of the first two. A comparison of fixed recipes
    has only the final. `seeds_wanted` returns how many seeds each
    trial in the final should have next. `concluded_at` is the number of trials at which a stored
    verdict was fixed, if there is one.
    """
    if spec.compared:
        return [FixedFinalPhase(spec)]
    space = spec.space
    final = FinalPhase(space, seeds_wanted, concluded_at)
    if space.search.cost:
        return [FrontPhase(space), final]
    return [SettingsPhase(space), SchedulesPhase(space), final]


@dataclass
class Policy:
    """A study's phases, bound to its trials and its time limit.

    The caller adds each proposal to `trials`, and sets a trial's state and score as it ends. Every
    call starts from the first phase, so a study that is given more trials or time searches on.
    """

    _phases: list[Phase]
    _trials: Trials
    _limit: TimeLimit | None = None

    def propose(self, workers: int, has_idle_worker: bool) -> list[Proposal]:
        """Return the trials to add now, from the first phase that has any or is not done."""
        budget = TrialBudget(workers, has_idle_worker, self._limit)
        for phase in self._phases:
            proposals = phase.propose(self._trials, budget)
            if proposals or not phase.is_done(self._trials):
                return proposals
        return []

    def untried(self) -> list[Sample]:
        """Return the samples that may be proposed next, so that their checkpoints can be kept."""
        budget = TrialBudget(limit=self._limit)
        for phase in self._phases:
            samples = phase.untried(self._trials, budget)
            if samples:
                return samples
        return []

    @property
    def stop_reason(self) -> str | None:
        """Why a study that has ended fell short of its plan, if it did."""
        budget = TrialBudget(limit=self._limit)
        for phase in reversed(self._phases):
            reason = phase.stop_reason(self._trials, budget)
            if reason:
                return reason
        return None
