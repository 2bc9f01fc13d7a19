"""Time accounting for a running study, against `search.device_hours` and `--hours`.

A student job trains one trial's model. A set-up job builds what students need first: a teacher, a
pre-trained model or a distilled corpus.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role
from curriculum_search.timing import CostModel, RunCost

SAFETY_FACTOR = 1.1
"""The factor on predicted times. Speed drifts, and an unfinished final round gives no verdict."""
SHUTDOWN_SECONDS = 10
"""The time to stop Ray and write the report."""
REPORT_SECONDS_PER_TRIAL = 0.2


@dataclass(frozen=True)
class Deadline:
    """The limit that `--hours` sets."""

    at: float
    """When the study should be over, on the monotonic clock."""
    fill_budget: bool
    """Whether the search samples for as long as time allows, and ignores `search.trials`."""
    stops_jobs: bool = False
    """Whether work stops at the deadline. A resumed study needs that: it was not sized to fit."""
    cost_model: CostModel = field(default_factory=CostModel)
    """The prediction that the study was sized by, which its runs then update."""


@dataclass
class _RunTimer:
    """The time that a student's job has reported so far."""

    steps: int = 0
    total_seconds: float = 0
    training_seconds: float = 0
    """The part of the total that ended in a report of new steps."""
    seconds_at_last_progress: float = 0


class Budget:
    """A study's time budget: charges time to trials, and predicts whether more runs fit."""

    def __init__(self, study: Study, workers: Workers, deadline: Deadline | None = None) -> None:
        self.workers = workers
        self._study = study
        self._deadline = deadline
        self._device_hours = study.search.device_hours
        self.is_limited = bool(self._device_hours or deadline)
        self.name = "--hours" if deadline else "search.device_hours"
        """The setting that limits the study, for messages."""
        trials = [trial for trial in study.trials if not trial.inherited]
        is_searching = not trials or any(
            trial.role is not Role.CONFIRMATION and not trial.finished for trial in trials
        )
        self.fill_budget = bool(deadline and deadline.fill_budget and is_searching)

        self._cost_model = deadline.cost_model if deadline else CostModel()
        for trial in study.trials:
            if trial.state == "complete" and trial.steps_trained:
                # A trial's record does not separate its overhead from its steps.
                seconds = (trial.seconds - trial.setup_seconds) / workers.devices
                self._cost_model.measurements.append(RunCost(seconds / trial.steps_trained, 0))
        self._timers: defaultdict[str, _RunTimer] = defaultdict(_RunTimer)

        self.utilisation: float | None = None
        """The share of the workers' time that went into jobs, once the teacher was trained."""
        self._utilisation_start_time: float | None = None
        self._busy_seconds = 0.0

    @property
    def spent_hours(self) -> float:
        """The device hours that all of the study's trials have used."""
        return sum(trial.seconds for trial in self._study.trials) / 3600

    @property
    def exhausted(self) -> bool:
        """Whether `search.device_hours` is spent."""
        return self._device_hours is not None and self.spent_hours >= self._device_hours

    @property
    def is_out_of_time(self) -> bool:
        """Whether a deadline that stops jobs has passed."""
        deadline = self._deadline
        return deadline is not None and deadline.stops_jobs and time.monotonic() >= deadline.at

    def allows(self, run_steps: Sequence[float]) -> bool:
        """Return whether new runs of these lengths fit beside the unfinished trials."""
        trials = self._study.trials
        workers = self.workers
        steps_left = [trial.steps - trial.step for trial in trials if not trial.finished]
        if not self._cost_model.measurements:
            if len(steps_left) < workers.count:
                return True  # every worker gets a first run, which is then measured
            if not self._cost_model.prediction:
                return False
        run_seconds = [self._cost_model.run_seconds(steps) for steps in (*steps_left, *run_steps)]
        worker_seconds = SAFETY_FACTOR * (sum(run_seconds) + self._setup_seconds_left())
        needed_hours = worker_seconds * workers.devices / 3600
        if self._device_hours and self.spent_hours + needed_hours > self._device_hours:
            return False
        if not self._deadline:
            return True
        # Towards the end, one worker may have a whole run left while the others idle.
        idle_seconds = max(run_seconds) * (workers.count - 1)
        makespan_seconds = (worker_seconds + idle_seconds) / workers.count
        shutdown_seconds = SHUTDOWN_SECONDS + REPORT_SECONDS_PER_TRIAL * (
            len(trials) + len(run_steps)
        )
        return time.monotonic() + makespan_seconds + shutdown_seconds <= self._deadline.at

    def on_job_start(self, job: Job) -> None:
        """Start measuring utilisation at the first job that is not set-up training or latency."""
        if self._utilisation_start_time is None and not (job.setup_batches or job.measures_latency):
            self._utilisation_start_time = time.monotonic()

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        """Charge the time since the job's last report to its trial."""
        trial = self._study.trials[job.trial]
        device_seconds = event.seconds * job.workers.devices
        trial.seconds += device_seconds
        if self._utilisation_start_time is not None:
            self._busy_seconds += event.seconds / self.workers.count
            elapsed_seconds = time.monotonic() - self._utilisation_start_time
            self.utilisation = self._busy_seconds / elapsed_seconds
        if not job.trains_student:
            trial.setup_seconds += device_seconds
            if job.artefact == trial.sample.graph.teacher.name:
                trial.teacher_seconds += event.seconds
            return
        timer = self._timers[job.output_key]
        timer.total_seconds += event.seconds
        if event.progress:
            if event.progress.steps_trained:
                trial.steps_trained += event.progress.steps_trained
                timer.steps += event.progress.steps_trained
                timer.training_seconds += timer.total_seconds - timer.seconds_at_last_progress
            timer.seconds_at_last_progress = timer.total_seconds

    def on_job_end(self, job: Job) -> None:
        """Update the cost model with the job, if it trained a student."""
        timer = self._timers.pop(job.output_key, None)
        if timer and timer.steps:
            overhead_seconds = timer.total_seconds - timer.training_seconds
            cost = RunCost(timer.training_seconds / timer.steps, overhead_seconds)
            self._cost_model.measurements.append(cost)

    def _setup_seconds_left(self) -> float:
        """Return an upper bound on the workers' time for teachers and pre-training yet to come."""
        trials = self._study.trials
        if not self._cost_model.measurements:
            return self._cost_model.setup_seconds * self.workers.count
        if not self._study.description.searches_teacher_or_pretraining:
            return 0
        # The set-up is searched, so each waiting trial and the next one may need its own.
        num_waiting = sum(not trial.finished and not trial.step for trial in trials)
        max_setup_seconds = max(trial.setup_seconds for trial in trials)
        return (num_waiting + 1) * max_setup_seconds / self.workers.devices
