"""When a job whose worker has died is tried again, and when that is given up."""

import logging
from collections import Counter

from curriculum_search.execution.jobs import Job, WorkerEvent

ATTEMPTS = 3
"""How often a job may lose its worker without getting any further."""
FALSE_STARTS = 20
"""How many workers in a row may die before they report anything."""

log = logging.getLogger(__name__)


class Retries:
    def __init__(self) -> None:
        self.started: dict[str, int | None] = {}
        """The running jobs that a worker has taken up, with the step that each went on from."""
        self._deaths = Counter[tuple[str, int | None]]()
        self._false_starts = 0

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        self._false_starts = 0
        if self.started.get(job.makes) is None:
            self.started[job.makes] = event.progress.done if event.progress else None

    def on_job_end(self, job: Job) -> None:
        self.started.pop(job.makes, None)

    def on_worker_death(self, job: Job, reason: str) -> WorkerEvent:
        """The event to end the job with. With no error in it, the job goes back in the queue."""
        if job.makes not in self.started:
            self._false_starts += 1
            if self._false_starts >= FALSE_STARTS:
                return WorkerEvent(fatal_error=f"No worker is able to start. {reason}")
            return WorkerEvent()
        log.warning("A worker died on trial %d. It goes on from its last checkpoint.", job.trial)
        self._deaths[place := (job.makes, self.started[job.makes])] += 1
        if self._deaths[place] == ATTEMPTS:
            error = f"Its worker died {ATTEMPTS} times at the same place. {reason}"
            return WorkerEvent(trial_error=error, lost=True)
        return WorkerEvent()
