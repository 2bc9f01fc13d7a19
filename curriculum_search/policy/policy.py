"""Which trials a study has, and which of them go on.

The policy sees only trials and their scores, so it can be replayed on recorded ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from curriculum_search.policy import stopping
from curriculum_search.policy.baselines import baselines
from curriculum_search.policy.confirmation import missing_confirmations
from curriculum_search.policy.sampler import Sampler
from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial

MOST_OPEN = 48
"""How many trials are chosen ahead by a sampler that learns nothing by waiting."""


@dataclass(frozen=True)
class Proposal:
    role: Role
    sample: Sample
    baseline: str | None = None
    confirms: int | None = None


class Policy:
    """Its caller adds a trial to `trials` for each proposal, and calls `tell` when one ends."""

    def __init__(
        self,
        space: Space,
        trials: Sequence[Trial],
        affordable: Callable[[int], bool] = lambda steps: True,
    ) -> None:
        self.ending: str | None = None
        """Why the search has fewer trials than were asked for."""
        self._space, self._search, self._trials = space, space.search, trials
        self._affordable, self._sampler = affordable, Sampler(space, trials)
        self._tried = {trial.sample.identity for trial in trials}

    def propose(self, workers: int, idle: bool) -> list[Proposal]:
        """The trials to add now. `idle` says whether one of the workers has nothing to do."""
        # TPE chooses as late as it can, and so does a study that must watch its budget.
        sparing = self._search.sampler == "tpe" or self._search.device_hours
        most_open = max(2 * workers * idle, 0 if sparing else MOST_OPEN)
        proposals = self._baselines() or self._search_trial(most_open)
        if not proposals and idle:
            proposals = self._confirmations()
        self._tried |= {proposal.sample.identity for proposal in proposals}
        return proposals

    def tell(self, trial: Trial) -> None:
        self._sampler.tell(trial)

    def untried(self) -> list[Sample]:
        """The samples that it may yet propose, or in a large space, some of them."""
        return [sample for sample in self._space.survey if sample.identity not in self._tried]

    def next_probe(self, trial: Trial) -> tuple[int, int] | None:
        """The step at which the trial is next probed, and the probe's own steps."""
        trajectory = trial.sample.trajectory
        if not self._search.early_stopping or trial.role != "search":
            return None
        ahead = stopping.rungs(trajectory)[len(trial.probes) :]
        return (ahead[0], stopping.probe_steps(trajectory)) if ahead else None

    def survives(self, trial: Trial) -> bool:
        """Whether the trial goes on from its latest probe."""
        rung, objective = len(trial.probes) - 1, trial.recipe.curriculum.objective
        # A short probe flatters some objectives more than others, so each has its own bar.
        alike = (t for t in self._trials if t.recipe.curriculum.objective == objective)
        rivals = [other.probes[rung] for other in alike if len(other.probes) > rung]
        return stopping.survives(trial.probes[rung], rivals, list(stopping.RUNGS.values())[rung])

    def _baselines(self) -> list[Proposal]:
        if not self._search.baselines or any(trial.role == "search" for trial in self._trials):
            return []
        samples = baselines(self._space).items()
        return [
            Proposal("baseline", s, name) for name, s in samples if s.identity not in self._tried
        ]

    def _search_trial(self, most_open: int) -> list[Proposal]:
        searched = [trial for trial in self._trials if trial.role == "search"]
        if len(searched) >= self._search.trials:
            return []
        if sum(not trial.finished for trial in searched) >= most_open:
            return []
        if not self._affordable(self._space.typical.trajectory.steps):
            self.ending = "what is left of search.device_hours is kept for confirmation"
            return []
        sample = self._sampler.ask(self._tried)
        self.ending = None if sample else "the space has no more distinct samples"
        return [Proposal("search", sample)] if sample else []

    def _confirmations(self) -> list[Proposal]:
        if any(not trial.finished and trial.role != "confirmation" for trial in self._trials):
            return []
        missing = missing_confirmations(self._trials, self._search.confirm_seeds)
        return [Proposal("confirmation", s, confirms=trial.number) for trial, s in missing]
