"""`search.device_hours` and `--hours`: how much is spent, and what more can be afforded."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.pace import Pace
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role

MARGIN = 1.1
"""Speed drifts, and running out in mid-confirmation would cost the verdict."""
CLOSING_SECONDS, SECONDS_PER_ROW = 10, 0.2
"""To stop Ray, and to write the report and MLflow's runs."""


@dataclass(frozen=True)
class Deadline:
    at: float
    """When the study should be over, on the monotonic clock."""
    chooses_trials: bool
    stops_jobs: bool = False
    """Whether work stops at the deadline. A resumed study needs that: it was not sized to fit."""


class Budget:
    def __init__(self, study: Study, workers: Workers, deadline: Deadline | None = None) -> None:
        self.pace = Pace(study.trials)
        self._study, self._workers, self._deadline = study, workers, deadline
        self._hours = study.search.device_hours
        self.is_limited = bool(self._hours or deadline)
        self.name = "--hours" if deadline else "search.device_hours"
        own = [trial for trial in study.trials if not trial.inherited]
        is_searching = not own or any(
            t.role is not Role.CONFIRMATION and not t.finished for t in own
        )
        self.is_to_be_used = bool(deadline and deadline.chooses_trials and is_searching)

    @property
    def spent_hours(self) -> float:
        return sum(trial.seconds for trial in self._study.trials) / 3600

    @property
    def exhausted(self) -> bool:
        return self._hours is not None and self.spent_hours >= self._hours

    @property
    def is_out_of_time(self) -> bool:
        """Whether a deadline that stops jobs has passed."""
        deadline = self._deadline
        return deadline is not None and deadline.stops_jobs and time.monotonic() >= deadline.at

    def allows(self, runs: Sequence[float]) -> bool:
        """Whether runs of so many steps fit beside the unfinished trials."""
        trials = self._study.trials
        owed = [trial.steps - trial.step for trial in trials if not trial.finished]
        if not self.pace.is_known:
            return len(owed) < self._workers.count
        seconds = [self.pace.seconds(steps) for steps in (*owed, *runs)]
        needed = MARGIN * (sum(seconds) + self._setup_seconds())
        if self._hours and self.spent_hours + needed / 3600 > self._hours:
            return False
        if not self._deadline:
            return True
        workers = self._workers
        # Towards the end, one worker may have a whole run left while the others idle.
        waiting = (needed + max(seconds) * (workers.count - 1)) / workers.count
        closing = CLOSING_SECONDS + SECONDS_PER_ROW * (len(trials) + len(runs))
        left = self._deadline.at - time.monotonic()
        return waiting / (workers.gpus or workers.processes) + closing <= left

    def _setup_seconds(self) -> float:
        """The most set-up still to come. Where that is searched, each trial has its own."""
        study = self._study
        if not study.description.searches_setup:
            return 0
        waiting = sum(not trial.finished and not trial.step for trial in study.trials)
        return (waiting + 1) * max(trial.setup_seconds for trial in study.trials)
