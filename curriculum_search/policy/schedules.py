"""The schedules phase, which compares curriculum schedules in full-length runs.

A schedule says when each k (tokens decoded in parallel) is trained. A recipe's settings are all its
other values. The previous phase chooses those in short runs, and this one keeps them fixed.
"""

from curriculum_search.policy.baselines import missing_baselines, opens_with_baselines
from curriculum_search.policy.phase import (
    Proposal,
    TrialBudget,
    Trials,
    candidate_trials,
    ranked_trials,
    sampled_trials,
    tried_fingerprints,
)
from curriculum_search.policy.sampler import Sampler
from curriculum_search.policy.search import (
    SearchPhase,
    has_short_runs,
    schedule_subspace,
    searches_settings_alone,
)
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial


class SchedulesPhase(SearchPhase):
    """The search over schedules with the best settings, which starts with their baselines.

    It samples the whole space if no settings were chosen, or once they have had every schedule.
    """

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._joint_sampler = Sampler(space)
        self._samplers_by_settings: dict[str, Sampler] = {}

    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        if opens_with_baselines(self._space) and not sampled_trials(trials):
            baselines = missing_baselines(self._space, trials, self._space.typical)
            if baselines:
                return baselines
        if not self._wants_sample(trials, budget) or not self._is_time_to_sample(trials, budget):
            return []
        proposals = self._next_runs(trials, budget)
        return [
            proposal
            for proposal in proposals
            if proposal.baseline or self._fits(proposal, trials, budget, [])
        ]

    def is_done(self, trials: Trials) -> bool:
        return all(trial.finished for trial in candidate_trials(trials))

    def untried(self, trials: Trials, budget: TrialBudget) -> list[Sample]:
        return self._sampler(trials).untried(tried_fingerprints(self._space, trials))

    def _wants_sample(self, trials: Trials, budget: TrialBudget) -> bool:
        return not searches_settings_alone(self._space) and self._has_trials_left(trials, budget)

    def _next_runs(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        """Return the next of: a `search.start_with` sample, missing baselines, a new sample."""
        initial_sample = self._next_initial_sample(trials)
        if initial_sample:
            return [Proposal(Role.SEARCH, initial_sample)]
        observations = self._observations(trials, budget)
        sample = self._sampler(trials).ask(*observations)
        if sample:
            return self._due_baselines(trials) or [Proposal(Role.SEARCH, sample)]
        sample = self._joint_sampler.ask(*observations)
        return [Proposal(Role.SEARCH, sample)] if sample else []

    def _best_settings_trial(self, trials: Trials) -> Trial | None:
        """Return the best full-length trial, if settings were compared in short runs."""
        return next(iter(ranked_trials(trials)), None) if has_short_runs(self._space) else None

    def _sampler(self, trials: Trials) -> Sampler:
        """Return the sampler of schedules with the best settings, or else of the whole space."""
        best = self._best_settings_trial(trials)
        if best is None:
            return self._joint_sampler
        settings_fingerprint = best.sample.settings_fingerprint
        if settings_fingerprint not in self._samplers_by_settings:
            self._samplers_by_settings[settings_fingerprint] = Sampler(
                schedule_subspace(self._space, best.params)
            )
        return self._samplers_by_settings[settings_fingerprint]

    def _due_baselines(self, trials: Trials) -> list[Proposal]:
        """Return the baselines with the best settings, unless one has been added already.

        They run before other schedules, so that the sampler can learn from them.
        """
        best = self._best_settings_trial(trials)
        if best is None:
            return []
        if any(
            trial.baseline and trial.sample.settings_fingerprint == best.sample.settings_fingerprint
            for trial in candidate_trials(trials)
        ):
            return []
        return missing_baselines(self._space, trials, best.sample)
