"""The schedules phase: full-length runs with the best settings, which the baselines open."""

from curriculum_search.policy.baselines import missing_baselines, opens_with_baselines
from curriculum_search.policy.phase import (
    Proposal,
    TrialBudget,
    Trials,
    candidate_trials,
    ranked_trials,
    sampled_trials,
    tried_identities,
)
from curriculum_search.policy.sampler import Sampler
from curriculum_search.policy.search import (
    SearchPhase,
    has_short_runs,
    schedules_of,
    searches_settings_alone,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial


class SchedulesPhase(SearchPhase):
    """Searches the schedules that have the settings which the short runs chose.

    It samples the whole space if no settings were chosen, or once they have had every schedule.
    """

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._joint_sampler = Sampler(space)
        self._samplers_by_family: dict[str, Sampler] = {}

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if opens_with_baselines(self._space) and not sampled_trials(trials):
            opening = missing_baselines(self._space, trials, self._space.typical)
            if opening:
                return opening
        if not self._wants_sample(trials, budget) or not self._is_time_to_sample(trials, budget):
            return []
        runs = self._next_runs(trials, budget)
        return [run for run in runs if run.baseline or self._fits(run, trials, budget, [])]

    def is_done(self, trials: Trials) -> bool:
        return all(trial.finished for trial in candidate_trials(trials))

    def untried(self, trials: Trials, budget: TrialBudget) -> list[Sample]:
        return self._sampler(trials).untried(tried_identities(self._space, trials))

    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        return not searches_settings_alone(self._space) and self._has_trials_left(trials, budget)

    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        given = self._next_given_sample(trials)
        if given:
            return [Proposal(Role.SEARCH, given)]
        observations = self._observations(trials, budget)
        sample = self._sampler(trials).ask(*observations)
        if sample:
            return self._due_baselines(trials) or [Proposal(Role.SEARCH, sample)]
        sample = self._joint_sampler.ask(*observations)
        return [Proposal(Role.SEARCH, sample)] if sample else []

    def _best_settings(self, trials: Trials) -> Trial | None:
        """Return the best full-length trial, if settings were compared in short runs."""
        return next(iter(ranked_trials(trials)), None) if has_short_runs(self._space) else None

    def _sampler(self, trials: Trials) -> Sampler:
        """Return the sampler of schedules with the best settings, or else of the whole space."""
        best = self._best_settings(trials)
        if best is None:
            return self._joint_sampler
        family = best.sample.settings_fingerprint
        if family not in self._samplers_by_family:
            self._samplers_by_family[family] = Sampler(schedules_of(self._space, best.params))
        return self._samplers_by_family[family]

    def _due_baselines(self, trials: Trials) -> list[Proposal]:
        """Return the baselines with the best settings. They run first, for the sampler to learn."""
        best = self._best_settings(trials)
        if best is None:
            return []
        if any(
            t.baseline and t.sample.settings_fingerprint == best.sample.settings_fingerprint
            for t in candidate_trials(trials)
        ):
            return []
        return missing_baselines(self._space, trials, best.sample)
