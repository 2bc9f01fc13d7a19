"""What any driver does with its workers' events: it logs their messages, and counts deaths."""

import logging
from collections import Counter

from curriculum_search.execution.jobs import Job, WorkerEvent

MAX_ATTEMPTS = 3
"""How often a job may lose its worker without getting any further."""
MAX_FAILED_STARTS = 20
"""How many workers in a row may die before they report anything."""

log = logging.getLogger(__name__)


class WorkerMonitor:
    """Follows the workers of running jobs, and decides whether a dead worker's job is retried."""

    def __init__(self) -> None:
        self._start_steps: dict[str, int | None] = {}
        """The first reported step, if any, of each job that a worker has started."""
        self._death_counts = Counter[tuple[str, int | None]]()
        """The number of workers that died, by job and start step."""
        self._failed_starts = 0
        self._logged_messages: set[str] = set()

    @property
    def has_started_jobs(self) -> bool:
        """Whether a worker has reported on any job that has not ended."""
        return bool(self._start_steps)

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        """Record that the job has started, and log the event's warning or note."""
        self._failed_starts = 0
        if self._start_steps.get(job.output_key) is None:
            self._start_steps[job.output_key] = event.progress.done if event.progress else None
        if event.warning:
            self._log_once(logging.WARNING, event.warning)
        if event.note:
            self._log_once(logging.INFO, event.note)

    def on_job_end(self, job: Job) -> None:
        self._start_steps.pop(job.output_key, None)

    def on_worker_death(self, job: Job, job_name: str, reason: str) -> WorkerEvent:
        """Return the job's final event, which is an error if workers keep dying at one place."""
        if job.output_key not in self._start_steps:
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS:
                return WorkerEvent(fatal_error=f"No worker is able to start. {reason}")
            return WorkerEvent()
        log.warning("A worker died on %s. It goes on from its last checkpoint.", job_name)
        attempt = job.output_key, self._start_steps[job.output_key]
        self._death_counts[attempt] += 1
        if self._death_counts[attempt] == MAX_ATTEMPTS:
            error = f"Its worker died {MAX_ATTEMPTS} times at the same place. {reason}"
            return WorkerEvent(trial_error=error, lost=True)
        return WorkerEvent()

    def _log_once(self, level: int, message: str) -> None:
        """Log a worker's message, unless one with the same first sentence has been logged."""
        # Later sentences may name the worker's temporary files.
        first_sentence = message.partition(". ")[0]
        if first_sentence not in self._logged_messages:
            self._logged_messages.add(first_sentence)
            log.log(level, message)
