"""The driver: adds the trials that the policy proposes, dispatches jobs and records results.

A job builds one artefact, and is identified by that artefact's key in the store. A student job
trains and scores one trial's model. A set-up job builds what students need first, such as a
teacher. This module does not import Ray.
"""

import logging
import time
from collections.abc import Callable
from functools import partial

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.budget import Budget, Deadline
from curriculum_search.execution.cleaning import prune_checkpoints
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.monitoring import WorkerMonitor
from curriculum_search.execution.queue import JobQueue, StoreCache
from curriculum_search.policy.policy import Policy, phases_for
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Role, State, Trial
from curriculum_search.verdict.verdict import seeds_for_next_analysis
from trainers.curriculum.schedule import N
from trainers.pipeline.scores import search_metric_score
from trainers.progress import Progress
from trainers.store import Lease

MAX_INITIAL_FAILURES = 3
"""The study is aborted if this many trials fail before any succeeds."""
SAVE_INTERVAL_SECONDS = 1

log = logging.getLogger(__name__)


TrialCallback = Callable[[Trial, Progress | None], None]
"""Called with each progress report of a trial, and with None when the trial pauses or ends."""


class Driver:
    """The coordinator of a running study. Its caller asks for jobs and reports their events."""

    def __init__(
        self,
        spec: StudySpec,
        study: Study,
        lease: Lease,
        workers: Workers,
        on_update: TrialCallback,
        deadline: Deadline | None = None,
    ) -> None:
        self.fatal_error: str | None = None
        """Why the study cannot go on."""
        self.workers = workers
        self.budget = Budget(study, workers, deadline)
        self.policy = _build_policy(spec, study, self.budget)
        self._study = study
        self._lease = lease
        self._on_update = on_update
        self._store_cache = StoreCache(study, lease, workers.processor_name)
        self._queue = JobQueue(study, self.policy, self._store_cache, workers)
        self._unfinished: list[Trial] = []
        self._distinct_failures: set[str] = set()
        """The failed artefacts, or compared recipes, that count towards `MAX_INITIAL_FAILURES`."""
        self._failures: dict[str, WorkerEvent] = {}
        """The error event of each artefact that could not be built, by its key."""
        self._monitor = WorkerMonitor()
        self._last_save_time = 0.0
        for trial in [trial for trial in study.trials if not trial.finished]:
            self._enqueue(trial)

    @property
    def num_running_jobs(self) -> int:
        return len(self._queue.running)

    @property
    def is_waiting_for_workers(self) -> bool:
        """Whether jobs have been dispatched and no worker has started any of them."""
        return self.num_running_jobs > 0 and not self._monitor.has_started_jobs

    @property
    def must_stop(self) -> bool:
        return self.fatal_error is not None or self.budget.exhausted or self.budget.is_out_of_time

    def job_name(self, job: Job) -> str:
        return f"trial {job.trial}"

    def is_scaled_up(self, job: Job) -> bool:
        """Return whether the job has more processes than a trial usually gets."""
        return job.workers.processes > self.workers.processes

    def next_job(self) -> Job | None:
        """Return the next job to dispatch, or None if none can start now.

        If it returns None and no job is running, the study is over.
        """
        if self.must_stop:
            return None
        while self._add_trials(has_idle_worker=False):
            pass
        job = self._take_job()
        if job is None:
            return None
        trial = self._study.trials[job.trial]
        teacher_error = self._weak_teacher_error(trial) if job.trains_student else None
        if teacher_error:
            self.on_job_end(job, WorkerEvent())
            self._abort_study(trial, teacher_error)
            return None
        self.budget.on_job_start(job)
        return job

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        """Record the elapsed time, progress and warning in an event from a running job."""
        trial = self._study.trials[job.trial]
        progress = event.progress
        self._monitor.on_result(job, event)
        self.budget.on_result(job, event)
        if progress:
            if job.trains_student:
                self._record_student_progress(trial, job, progress)
            else:
                self._study.shared_progress[job.artefact] = progress.done / progress.total
            self._on_update(trial, progress)
        if time.monotonic() - self._last_save_time > SAVE_INTERVAL_SECONDS:
            self._study.save_progress()
            self._last_save_time = time.monotonic()

    def on_job_end(self, job: Job, final_event: WorkerEvent) -> None:
        """Record how a job ended. One that left neither an error nor its artefact is requeued."""
        self._monitor.on_job_end(job)
        self.budget.on_job_end(job)
        self._study.shared_progress.pop(job.artefact, None)
        is_built = self._queue.finish(job)
        trial = self._study.trials[job.trial]
        if final_event.fatal_error:
            self.fatal_error = final_event.fatal_error
        elif final_event.trial_error and self.is_scaled_up(job):
            log.warning(
                "The teacher failed on several GPUs, and goes on with fewer. %s",
                final_event.trial_error,
            )
            self._queue.disable_scale_up()
        elif final_event.trial_error:
            self._on_job_failure(trial, job, final_event)
        elif is_built and job.measures_latency:
            self._record_latency(trial, job.output_key)
        elif is_built and job.trains_student:
            self._complete(trial, job.output_key)
        if trial.state == "running":
            trial.state = "queued"
            self._on_update(trial, None)

    def set_workers(self, workers: Workers) -> None:
        """Update the number of workers, which changes as nodes join and leave."""
        self.workers = self.budget.workers = workers

    def on_unschedulable(self, job: Job) -> None:
        """Requeue a scaled-up job at the usual size, since no node has enough GPUs for it."""
        log.warning("No node has room for the teacher on several GPUs, so it gets fewer.")
        self._queue.disable_scale_up()
        self.on_job_end(job, WorkerEvent())

    def on_worker_death(self, job: Job, reason: str) -> None:
        """Put the job back in the queue, unless its workers keep dying without progress."""
        self.on_job_end(job, self._monitor.on_worker_death(job, self.job_name(job), reason))

    def _take_job(self) -> Job | None:
        """Take a job from the queue, adding trials until one is ready or the policy has no more."""
        while True:
            job = self._queue.take(self._unfinished)
            if job is None:
                if not self._add_trials(has_idle_worker=True):
                    return None
            elif job.output_key in self._failures:  # it would only fail again
                self.on_job_end(job, self._failures[job.output_key])
            else:
                return job

    def _add_trials(self, has_idle_worker: bool) -> bool:
        """Add the trials that the policy proposes now, and return whether there were any."""
        proposals = self.policy.propose(self.workers.count, has_idle_worker)
        for proposal in proposals:
            trial = proposal.as_trial(len(self._study.trials))
            self._study.add(trial)
            self._enqueue(trial)
        return bool(proposals)

    def _enqueue(self, trial: Trial) -> None:
        """Queue a trial, or fail it at once if its pacing function gives no valid schedule."""
        self._unfinished.append(trial)
        if trial.recipe.curriculum.pacing_error:
            trial.error = trial.recipe.curriculum.pacing_error
            self._finish_trial(trial, "failed")

    def _record_student_progress(self, trial: Trial, job: Job, progress: Progress) -> None:
        """Mark a trial as running, and update its step and learning curve from a report."""
        trial.state = "running"
        if progress.task != "student":
            return
        if any(trial.step < step <= progress.done for step in job.saved_steps):
            self._store_cache.on_checkpoint()
        trial.step = progress.done
        last_curve_step = trial.curve[-1]["step"] if trial.curve else 0
        trial.curve += [point for point in progress.points if point["step"] > last_curve_step]

    def _record_latency(self, trial: Trial, key: str) -> None:
        """Set a trial's speed from the record at `key`, and end it if it is not to be trained."""
        vars(trial).update(self._study.store.read_record(key))
        latency_ms = trial.cost_ms()
        limit_ms = self._study.search.max_latency_ms
        if trial.role is Role.TIMING:
            self._finish_trial(trial, "pruned")
        # Exempt are the paper's method, which cannot win, and repeats of a trial that passed.
        elif trial.is_candidate and limit_ms and latency_ms > limit_ms:
            trial.error = (
                f"A sentence takes {latency_ms:.3g} ms, and search.max_latency_ms is {limit_ms:g}."
            )
            self._finish_trial(trial, "pruned")

    def _complete(self, trial: Trial, scores_key: str) -> None:
        """Copy a trial's validation scores from the store, and finish it as complete."""
        record = self._study.store.read_record(scores_key)
        trial.scores = scores_key
        trial.valid_score = search_metric_score(record)
        trial.valid_bleu = record["bleu"]
        # Only a model that decodes all N tokens at once has a score for a single decoder pass.
        if trial.curve and trial.recipe.decoding.k == N:
            trial.one_pass_bleu = trial.curve[-1].get("one_pass_bleu")
        self._finish_trial(trial, "complete")

    def _on_job_failure(self, trial: Trial, job: Job, event: WorkerEvent) -> None:
        """Fail a job's trial, and abort the study if all other trials are likely to fail too."""
        # With pre-training, other trials may have other teachers.
        if job.involves_teacher and not trial.recipe.pretraining_batches:
            reason = f"The teacher could not be trained or used. {event.trial_error}"
            self._abort_study(trial, reason, event.lost)
            return
        self._failures[job.output_key] = event
        if not trial.finished:  # two of its jobs may have run side by side
            trial.error = event.trial_error
            trial.lost = event.lost
            self._finish_trial(trial, "failed")
        # A plugin's faulty objective says nothing of the other objectives in the space.
        plugin_digest = trial.sample.training_spec.objective.source_digest
        if not (plugin_digest and "curriculum.objective" in self._study.description.searched):
            self._distinct_failures.add(trial.compared or job.output_key)
        all_failed = all(other.state == "failed" for other in self._study.trials if other.was_tried)
        if all_failed and len(self._distinct_failures) >= MAX_INITIAL_FAILURES:
            self.fatal_error = (
                f"The first {MAX_INITIAL_FAILURES} trials all failed. {event.trial_error}"
            )

    def _weak_teacher_error(self, trial: Trial) -> str | None:
        """Return an error message if the trial's teacher is below `search.min_teacher_bleu`.

        This is checked only until a trial has ended, and not if teachers are searched, since a weak
        teacher is then a valid result.
        """
        study = self._study
        if study.description.searches_teacher_or_pretraining or not trial.recipe.needs_teacher:
            return None
        if any(other.was_tried for other in study.trials):
            return None
        key = self._store_cache.key(trial, self._store_cache.graph(trial).teacher_scores)
        bleu = study.store.read_record(key)["bleu"]
        if bleu >= study.search.min_teacher_bleu:
            return None
        return (
            f"The teacher scores {bleu:.2f} BLEU, so no student can learn from it. Check with "
            "`prepare` that the pairs are translations, or raise teacher.steps. To go on all the "
            "same, add --set search.min_teacher_bleu=0."
        )

    def _abort_study(self, trial: Trial, reason: str, lost: bool = False) -> None:
        """Stop the study with a fatal error. If no trial has ended yet, also fail `trial`.

        `lost` says that the machine caused the error, so that the next `run` retries the trial.
        """
        self.fatal_error = reason
        if not any(other.was_tried for other in self._study.trials):
            trial.error = reason  # so that a corrected space may replace this study's
            trial.lost = lost
            self._study.record_outcome(trial, "failed")

    def _finish_trial(self, trial: Trial, state: State) -> None:
        """Record a trial's outcome, and remove its checkpoints that no other trial needs."""
        self._study.record_outcome(trial, state)
        self._unfinished.remove(trial)
        self._on_update(trial, None)
        # A lost run keeps its checkpoints, for its retry to resume from.
        is_prunable = trial.role is not Role.TIMING and not trial.lost
        if is_prunable and not self._store_cache.missing_prerequisites(trial):
            checkpoints = self._store_cache.checkpoints(trial)
            if checkpoints.prefix not in self._lease.keys_leased_by_others():
                pending = [*self.policy.untried(), *(other.sample for other in self._unfinished)]
                prune_checkpoints(self._study.store, checkpoints, trial.sample, pending)


def _build_policy(spec: StudySpec, study: Study, budget: Budget) -> Policy:
    """Return a study's policy. If its final result is already stored, the final is not rerun."""
    concluded_at = len(study.trials) if study.stored_final else None
    phases = phases_for(spec, partial(seeds_for_next_analysis, study), concluded_at)
    return Policy(phases, study.trials, budget if budget.is_limited else None)
