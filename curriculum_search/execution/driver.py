"""Carries out the policy: records its trials, hands out their jobs, and brings back the results.

There is no Ray in here.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.budget import Budget, Deadline
from curriculum_search.execution.cleaning import drop_dead_ends
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.queue import JobQueue, StoreCache
from curriculum_search.policy.policy import Policy, phases_for
from curriculum_search.space.spec import StudySpec
from curriculum_search.study.study import Study
from curriculum_search.study.trial import State, Trial
from curriculum_search.verdict.verdict import seeds_for_next_analysis
from trainers.curriculum.schedule import N
from trainers.pipeline.scores import search_metric_score
from trainers.progress import Progress
from trainers.store import Lease

ALIKE_FAILURES = 3
"""When this many trials fail before any succeeds, the rest are taken to be doomed too."""
MAX_ATTEMPTS = 3
"""How often a job may lose its worker without getting any further."""
MAX_FAILED_STARTS = 20
"""How many workers in a row may die before they report anything."""
NOTE_SECONDS = 1

log = logging.getLogger(__name__)


Observer = Callable[[Trial, Progress | None], None]
"""Told of each bit of a trial's progress, and with None of each pause or end."""


class Driver:
    def __init__(
        self,
        subject: StudySpec,
        study: Study,
        lease: Lease,
        workers: Workers,
        observe: Observer,
        deadline: Deadline | None = None,
    ) -> None:
        self.fatal_error: str | None = None
        """Why the study cannot go on."""
        self.workers = workers
        self.budget = Budget(study, workers, deadline)
        self.policy = _policy(subject, study, self.budget)
        self._study, self._lease, self._observe = study, lease, observe
        self._inventory = StoreCache(study, lease, workers.processor_name)
        self._queue = JobQueue(study, self.policy, self._inventory, workers)
        self._open: list[Trial] = []
        self._bad_signs: set[str] = set()
        """The keys of the failures that other trials are likely to share."""
        self._failures: dict[str, WorkerEvent] = {}
        """Why each of these artefacts could not be made."""
        self._start_steps: dict[str, int | None] = {}
        """For each job that a worker has begun, the first step that it reported, if any."""
        self._deaths = Counter[tuple[str, int | None]]()
        """The number of workers that died, by job and start step."""
        self._failed_starts = 0
        self._warnings: set[str] = set()
        self._noted = 0.0
        for trial in [trial for trial in study.trials if not trial.finished]:
            self._admit(trial)

    @property
    def jobs_out(self) -> int:
        return len(self._queue.running)

    @property
    def waits_for_workers(self) -> bool:
        return self.jobs_out > 0 and not self._start_steps

    @property
    def must_stop(self) -> bool:
        return self.fatal_error is not None or self.budget.exhausted or self.budget.is_out_of_time

    def is_widened(self, job: Job) -> bool:
        """Return whether the job has more processes than a trial usually gets."""
        return job.workers.processes > self.workers.processes

    def next_job(self) -> Job | None:
        """None if nothing can start now. With no `jobs_out` either, the study is over."""
        if self.must_stop:
            return None
        while self._add_trials(has_idle_worker=False):
            pass
        while not (job := self._queue.take(self._open)) or job.output_key in self._failures:
            if job:  # it would only fail again
                self.on_job_end(job, self._failures[job.output_key])
            elif not self._add_trials(has_idle_worker=True):
                return None
        if job.end_step and (weakness := self._teachers_weakness(self._study.trials[job.trial])):
            self.on_job_end(job, WorkerEvent())
            self._give_up(self._study.trials[job.trial], weakness)
            return None
        self.budget.on_job_start(job)
        return job

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        trial = self._study.trials[job.trial]
        self._failed_starts = 0
        if self._start_steps.get(job.output_key) is None:
            self._start_steps[job.output_key] = event.progress.done if event.progress else None
        self.budget.on_result(job, event)
        # What follows the first sentence may name a worker's own temporary files.
        if event.warning and (gist := event.warning.partition(". ")[0]) not in self._warnings:
            self._warnings.add(gist)
            log.warning(event.warning)
        if event.progress:
            if job.end_step:
                self._follow(trial, job, event.progress)
            else:
                self._study.shared_progress[job.artefact] = (
                    event.progress.done / event.progress.total
                )
            self._observe(trial, event.progress)
        if time.monotonic() - self._noted > NOTE_SECONDS:
            self._study.save_progress()
            self._noted = time.monotonic()

    def on_job_end(self, job: Job, last: WorkerEvent) -> None:
        """A job that ends with neither an error nor its artefact goes back in the queue."""
        self._start_steps.pop(job.output_key, None)
        self.budget.on_job_end(job)
        self._study.shared_progress.pop(job.artefact, None)
        made, trial = self._queue.end(job), self._study.trials[job.trial]
        if last.fatal_error:
            self.fatal_error = last.fatal_error
        elif last.trial_error and self.is_widened(job):
            log.warning(
                "The teacher failed on several GPUs, and goes on with fewer. %s", last.trial_error
            )
            self._queue.stop_widening()
        elif last.trial_error:
            self._fail(trial, job, last)
        elif made and job.is_timing:
            self._judge_latency(trial, job.output_key)
        elif made and job.end_step:
            self._complete(trial, job.output_key)
        if trial.state == "running":
            trial.state = "queued"
            self._observe(trial, None)

    def on_recount(self, workers: Workers) -> None:
        """Take note of the number of workers, which changes as nodes come and go."""
        self.workers = self.budget.workers = workers

    def on_too_wide(self, job: Job) -> None:
        """No node has come that has as many GPUs as the job was widened to."""
        log.warning("No node has room for the teacher on several GPUs, so it gets fewer.")
        self._queue.stop_widening()
        self.on_job_end(job, WorkerEvent())

    def on_worker_death(self, job: Job, reason: str) -> None:
        """Put the job back in the queue, unless its workers keep dying without progress."""
        ending = WorkerEvent()
        if job.output_key in self._start_steps:
            log.warning(
                "A worker died on trial %d. It goes on from its last checkpoint.", job.trial
            )
            attempt = job.output_key, self._start_steps[job.output_key]
            self._deaths[attempt] += 1
            if self._deaths[attempt] == MAX_ATTEMPTS:
                error = f"Its worker died {MAX_ATTEMPTS} times at the same place. {reason}"
                ending = WorkerEvent(trial_error=error, lost=True)
        else:
            self._failed_starts += 1
            if self._failed_starts >= MAX_FAILED_STARTS:
                ending = WorkerEvent(fatal_error=f"No worker is able to start. {reason}")
        self.on_job_end(job, ending)

    def _add_trials(self, has_idle_worker: bool) -> bool:
        proposals = self.policy.propose(self.workers.count, has_idle_worker)
        for proposal in proposals:
            self._study.add(trial := proposal.as_trial(len(self._study.trials)))
            self._admit(trial)
        return bool(proposals)

    def _admit(self, trial: Trial) -> None:
        self._open.append(trial)
        if error := trial.recipe.curriculum.pacing_error:
            trial.error = error
            self._end(trial, "failed")

    def _follow(self, trial: Trial, job: Job, progress: Progress) -> None:
        trial.state = "running"
        if progress.task == "student":
            if any(trial.step < step <= progress.done for step in (*job.keep, job.end_step)):
                self._inventory.on_checkpoint()
            trial.step, known = progress.done, trial.curve[-1]["step"] if trial.curve else 0
            trial.curve += [point for point in progress.points if point["step"] > known]

    def _judge_latency(self, trial: Trial, key: str) -> None:
        found = trial.latency_ms = self._study.store.read_record(key)["milliseconds"]
        # The paper's method is only there to be measured against, and a repeat has been judged.
        may_win = trial.is_candidate
        if may_win and found > (limit := self._study.search.max_latency_ms):
            trial.error = (
                f"A sentence takes {found:.3g} ms, and search.max_latency_ms is {limit:g}."
            )
            self._end(trial, "pruned")

    def _complete(self, trial: Trial, scores_key: str) -> None:
        record = self._study.store.read_record(scores_key)
        trial.scores, trial.valid_score = scores_key, search_metric_score(record)
        trial.valid_bleu = record["bleu"]
        if trial.curve and trial.recipe.decoding.k == N:
            trial.one_pass_bleu = trial.curve[-1].get("one_pass_bleu")
        self._end(trial, "complete")

    def _fail(self, trial: Trial, job: Job, event: WorkerEvent) -> None:
        # With pre-training, other trials may have other teachers.
        if job.is_teachers and not trial.recipe.pretraining_batches:
            reason = f"The teacher could not be trained or used. {event.trial_error}"
            self._give_up(trial, reason, event.lost)
            return
        self._failures[job.output_key] = event
        if not trial.finished:  # two of its jobs may have run side by side
            trial.error = event.trial_error
            trial.lost = event.lost
            self._end(trial, "failed")
        # A plugin's faulty objective says nothing of the other objectives in the space.
        is_plugins = trial.sample.training_spec.objective.source_digest
        if not (is_plugins and "curriculum.objective" in self._study.description.searched):
            self._bad_signs.add(trial.compared or job.output_key)
        ended = (other for other in self._study.trials if other.was_tried)
        if len(self._bad_signs) >= ALIKE_FAILURES and all(t.state == "failed" for t in ended):
            self.fatal_error = f"The first {ALIKE_FAILURES} trials all failed. {event.trial_error}"

    def _teachers_weakness(self, trial: Trial) -> str | None:
        """Only before any trial has ended. Where teachers are searched, a weak one is a finding."""
        study, least = self._study, self._study.search.min_teacher_bleu
        varies = study.description.searches_teacher_or_pretraining
        if varies or not trial.recipe.needs_teacher or any(t.was_tried for t in study.trials):
            return None
        key = self._inventory.key(trial, self._inventory.graph(trial).teacher_scores)
        if (bleu := study.store.read_record(key)["bleu"]) >= least:
            return None
        return (
            f"The teacher scores {bleu:.2f} BLEU, so no student can learn from it. Check with "
            "`prepare` that the pairs are translations, or raise teacher.steps. To go on all the "
            "same, add --set search.min_teacher_bleu=0."
        )

    def _give_up(self, trial: Trial, reason: str, lost: bool = False) -> None:
        self.fatal_error = reason
        if not any(other.was_tried for other in self._study.trials):
            trial.error = reason  # so that a mended space may take this one's place
            trial.lost = lost
            self._study.record_outcome(trial, "failed")

    def _end(self, trial: Trial, state: State) -> None:
        self._study.record_outcome(trial, state)
        self._open.remove(trial)
        self._observe(trial, None)
        # A lost run keeps its checkpoints, for its retry to resume from.
        if not trial.lost and not self._inventory.missing_setup(trial):
            checkpoints = self._inventory.checkpoints(trial)
            if checkpoints.prefix not in self._lease.keys_leased_by_others():
                wanted = [*self.policy.untried(), *(other.sample for other in self._open)]
                drop_dead_ends(self._study.store, checkpoints, trial.sample, wanted)


def _policy(spec: StudySpec, study: Study, budget: Budget) -> Policy:
    concluded_at = len(study.trials) if study.stored_final else None
    phases = phases_for(spec, partial(seeds_for_next_analysis, study), concluded_at)
    return Policy(phases, study.trials, budget if budget.is_limited else None)
