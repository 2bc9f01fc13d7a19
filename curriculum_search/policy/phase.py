"""The interface of a study's phases, and the queries on trials that they share.

A sample is one recipe of a search space. A trial trains a sample at some scale, which is the
fraction of its full number of steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from curriculum_search.space.sample import Sample
from curriculum_search.space.space import Space
from curriculum_search.study.trial import Role, Trial

Trials = Sequence[Trial]
"""All of a study's trials, in the order in which they were added."""


@dataclass(frozen=True)
class Proposal:
    """A trial that a phase asks for. `Trial` explains the fields."""

    role: Role
    sample: Sample
    """The sample at full length."""
    scale: float = 1
    baseline: str | None = None
    confirms: int | None = None
    promotes: int | None = None
    derived_from: str | None = None
    compared: str | None = None

    def as_trial(self, number: int) -> Trial:
        fields = {name: value for name, value in vars(self).items() if name != "sample"}
        recipe = self.sample.at_scale(self.scale).recipe
        trial = Trial(number, params=self.sample.params, recipe=recipe, **fields)
        trial.full_length = self.sample
        return trial


class TimeLimit(Protocol):
    """A limit on the study's time."""

    name: str
    """The setting that imposes the limit, for messages."""
    fill_budget: bool
    """Whether the search goes on past `search.trials` while there is room."""

    def allows(self, run_steps: Sequence[float]) -> bool:
        """Return whether new runs of these lengths fit beside the unfinished trials."""


@dataclass(frozen=True)
class TrialBudget:
    """The workers and the time that are available for new trials."""

    workers: int = 1
    has_idle_worker: bool = True
    limit: TimeLimit | None = None

    @property
    def is_open_ended(self) -> bool:
        """Whether the time limit ends the search, in place of `search.trials`."""
        return self.limit is not None and self.limit.fill_budget

    def allows(self, run_steps: Sequence[float]) -> bool:
        """Return whether there is time for further runs of these lengths."""
        return self.limit is None or self.limit.allows(run_steps)


class Phase(ABC):
    """One stage of a study's search, which proposes trials given those so far.

    Its results depend only on their arguments, so a resumed study continues as an uninterrupted one
    would, and a search can be replayed on recorded scores. A phase may cache, but has no state.
    """

    @abstractmethod
    def propose(self, trials: Trials, budget: TrialBudget) -> list[Proposal]:
        """Return the trials to add now."""

    def is_done(self, trials: Trials) -> bool:
        """Return whether the next phase may start, given that this one proposes nothing."""
        return all(trial.finished for trial in trials)

    def untried(self, trials: Trials, budget: TrialBudget) -> list[Sample]:
        """Return the samples that the phase may still propose; in a large space, some of them."""
        return []

    def stop_reason(self, trials: Trials, budget: TrialBudget) -> str | None:
        """Return why the phase ran fewer trials than planned, or None. Call it at the end."""
        return None


def candidate_trials(trials: Trials) -> list[Trial]:
    """Return the trials that may win: the searched ones, and baselines but the paper's method."""
    return [trial for trial in trials if trial.is_candidate]


def sampled_trials(trials: Trials) -> list[Trial]:
    """Return the trials that count towards `search.trials`."""
    return [trial for trial in trials if trial.is_sampled and not trial.inherited]


def ranked_trials(trials: Trials, scale: float = 1) -> list[Trial]:
    """Return the complete searched trials at one scale, best first."""
    searched = (trial for trial in trials if trial.role is Role.SEARCH and trial.scale == scale)
    complete = (trial for trial in searched if trial.state == "complete")
    return sorted(complete, key=lambda trial: -(trial.valid_score or 0))


def timed_trials(trials: Trials) -> list[Trial]:
    """Return the complete full-length trials that may win, and whose speed was measured."""
    complete = (trial for trial in candidate_trials(trials) if trial.state == "complete")
    return [trial for trial in complete if trial.scale == 1 and trial.latency_ms]


def pareto_front(
    costs: Mapping[Trial, float], scores: Mapping[Trial, float] | None = None
) -> list[Trial]:
    """Return the trials that no other beats at the same cost or less, cheapest first.

    The scores are by default the trials' own.
    """
    scores = scores or {trial: trial.valid_score or 0 for trial in costs}
    front: list[Trial] = []
    for trial in sorted(costs, key=lambda trial: (costs[trial], -scores[trial])):
        if not front or scores[trial] > scores[front[-1]]:
            front.append(trial)
    return front


def full_length_sample(space: Space, trial: Trial) -> Sample:
    """Return the trial's sample as it was before compression to the trial's scale."""
    if trial.full_length is None:
        trial.full_length = trial.sample if trial.scale == 1 else space.sample(trial.params)
    assert trial.full_length
    return trial.full_length


def tried_fingerprints(space: Space, trials: Trials) -> set[str]:
    """Return the hashes of the samples that have had a trial, at any scale."""
    return {full_length_sample(space, trial).fingerprint for trial in candidate_trials(trials)}
