"""Where the workers' time goes: to which trial, and how much of it to none."""

import time

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.study.trial import Trial


class Accounting:
    def __init__(self) -> None:
        self._since: float | None = None
        self._busy_seconds = self._last_event = 0.0

    @property
    def busy_share(self) -> float | None:
        """How much of the workers' time went into jobs, from the first one after the teacher."""
        if self._since is None or self._last_event <= self._since:
            return None
        return self._busy_seconds / (self._last_event - self._since)

    def on_job_start(self, job: Job) -> None:
        if self._since is None and not (job.batches or job.is_timing):
            self._since = time.monotonic()

    def charge(self, trial: Trial, job: Job, event: WorkerEvent, workers: Workers) -> None:
        device_seconds = event.seconds * job.devices
        trial.seconds += device_seconds
        trial.setup_seconds += 0 if job.until else device_seconds
        if job.until and event.progress:
            trial.steps_trained += event.progress.steps_trained
        if self._since is not None:
            self._busy_seconds += event.seconds / workers.count
            self._last_event = time.monotonic()
