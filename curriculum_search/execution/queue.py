"""The choice of a free worker's next job, such that no artefact is made twice.

A trial whose next steps another job is already training waits without a worker, and then resumes
from that job's checkpoint.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.jobs import Job
from curriculum_search.policy.policy import Policy
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.pipeline.artefact import Artefact, ready_to_build
from trainers.pipeline.models import Annotations
from trainers.pipeline.scores import Latency, Scores
from trainers.store import Lease
from trainers.training.checkpoints import Checkpoints

MOST_FORESEEN = 24
"""How many checkpoints one job may leave for samples which have not been chosen yet."""
LEAST_TOKENS = 1024
"""With less of a batch than this, one more GPU costs more in exchanges than it saves."""


class StoreCache:
    """A cache of what the store has of each trial's graph, because a bucket is slow to ask.

    An answer that another study makes stale costs one job with nothing to do.
    """

    def __init__(self, study: Study, lease: Lease, machine: str = "") -> None:
        self._store = study.store
        self._lease = lease
        self._stored: dict[str, bool] = {}
        self._names = cache(study.store.names)
        self._has_intact = cache(study.store.has_intact)
        self._workspace = cache(partial(study.workspace, machine=machine))
        self.graph = cache(study.graph)
        self.checkpoints = cache(self._find_checkpoints)

    def key(self, trial: Trial, artefact: Artefact) -> str:
        return self._workspace(trial).key(artefact)

    def scores_key(self, trial: Trial) -> str:
        return self.key(trial, self.graph(trial).scores)

    def has(self, key: str) -> bool:
        if key not in self._stored:
            self._stored[key] = self._store.has(key)
        return self._stored[key]

    def missing_setup(self, trial: Trial) -> list[Artefact]:
        """Return the set-up that the trial lacks and that can be made now, if any."""
        return ready_to_build(
            self.graph(trial).prerequisites, self._workspace(trial), self._has_intact
        )

    def missing_parts(self, trial: Trial, artefact: Artefact) -> list[Artefact]:
        parts = artefact.parts(self._workspace(trial))
        return [part for part in parts if not self.has(self.key(trial, part))]

    def hold(self, trial: Trial) -> None:
        """Protect from `clean` the work in progress of whatever the trial needs next."""
        workspace = self._workspace(trial)
        prefixes = [artefact.scratch_prefix(workspace) for artefact in self.missing_setup(trial)]
        for prefix in filter(None, prefixes or [self.checkpoints(trial).prefix]):
            self._lease.hold(prefix)

    def resume_step(self, trial: Trial) -> int:
        """Return the last step of the trial's student that the store already has."""
        checkpoints = self.checkpoints(trial)
        if self.has(checkpoints.model_key) or self.has(self.scores_key(trial)):
            return trial.steps
        return max(checkpoints.stored_steps(self._names), default=0)

    def on_checkpoint(self) -> None:
        self._names.cache_clear()

    def on_job_end(self, job: Job, trial: Trial) -> None:
        """Forget the answers that the job may have changed."""
        self.on_checkpoint()
        if job.end_step and self._store.has(job.output_key):
            self._stored.pop(self.checkpoints(trial).model_key, None)
            self._stored[job.output_key] = True
        else:  # a teacher may have changed, and with it every key
            self._stored.clear()
            for lookup in (self._has_intact, self._workspace, self.graph, self.checkpoints):
                lookup.cache_clear()

    def _find_checkpoints(self, trial: Trial) -> Checkpoints:
        """Return the student's checkpoints, which have no keys until its set-up exists."""
        return self.graph(trial).student.checkpoints(self._workspace(trial))


class JobQueue:
    """Makes the jobs that unfinished trials need next, and tracks those that are running."""

    def __init__(
        self,
        study: Study,
        policy: Policy,
        inventory: StoreCache,
        workers: Workers,
    ) -> None:
        self.running: list[Job] = []
        self._study, self._policy, self._inventory = study, policy, inventory
        self._workers = workers

    def end(self, job: Job) -> bool:
        """Whether the job has made what it was for."""
        self.running.remove(job)
        self._inventory.on_job_end(job, self._study.trials[job.trial])
        return self._inventory.has(job.output_key)

    def stop_widening(self) -> None:
        self._workers = replace(self._workers, max_processes=1)

    def take(self, trials: Sequence[Trial]) -> Job | None:
        """Start the most useful job that these unfinished trials have ready, if there is one."""
        ready: list[tuple[Trial, int]] = []
        for trial in trials:
            self._inventory.hold(trial)
            if self._study.search.max_latency_ms and trial.latency_ms is None:
                if job := self._start_setup(trial, [self._inventory.graph(trial).latency]):
                    return job
            elif missing := self._inventory.missing_setup(trial):
                if job := self._start_setup(trial, missing):
                    return job
            elif not any(job.trial == trial.number and job.end_step for job in self.running):
                reached = self._inventory.resume_step(trial)
                if not any(self._trains_ahead(job, trial, reached) for job in self.running):
                    ready.append((trial, reached))
        if not ready:
            return None

        def usefulness(candidate: tuple[Trial, int]) -> tuple[int, int]:
            """Trunks before branches; then long jobs first, so that workers end together."""
            trial, reached = candidate
            others = (other.sample for other in trials if other is not trial)
            followers = sum(trial.sample.shared_steps(other) > reached for other in others)
            return followers, trial.steps - reached

        trial, reached = max(ready, key=usefulness)
        return self._start_student(trial, reached, trials)

    def _start_setup(self, trial: Trial, missing: Sequence[Artefact]) -> Job | None:
        being_made, inventory = {job.output_key for job in self.running}, self._inventory
        for whole in missing:
            for artefact in inventory.missing_parts(trial, whole) or [whole]:
                if inventory.key(trial, artefact) not in being_made:
                    workers, batches = self._for_setup(trial, artefact), artefact.resources.batches
                    return self._start(trial, artefact, workers, batches=batches)
        return None

    def _for_setup(self, trial: Trial, artefact: Artefact) -> Workers:
        """A teacher or a pre-training that all else waits for takes the GPUs that would idle."""
        if self.running or not artefact.resources.batches:
            return self._workers
        return self._workers.scaled_up(trial.recipe.teacher.training.batch_tokens // LEAST_TOKENS)

    def _trains_ahead(self, job: Job, trial: Trial, reached: int) -> bool:
        """Whether `job` is about to make something that `trial` would otherwise make itself."""
        if not job.end_step:
            return False
        if job.output_key == self._inventory.scores_key(trial):
            return True
        other, checkpoints = self._study.trials[job.trial], self._inventory.checkpoints
        if other.compared and checkpoints(other).prefix != checkpoints(trial).prefix:
            return False  # a sample knows nothing of its corpus, and compared ones may differ
        shared = trial.sample.shared_steps(other.sample)
        return any(reached < step <= shared for step in (*job.keep, job.end_step))

    def _start_student(self, trial: Trial, reached: int, unfinished: Sequence[Trial]) -> Job:
        sample, scores = trial.sample, self._inventory.graph(trial).scores
        keep = set(sample.training_spec.branch_points)
        keep.update(*(other.sample.checkpoint_steps_needed_from(sample) for other in unfinished))
        foreseen = {
            step
            for other in self._policy.untried()
            for step in other.checkpoint_steps_needed_from(sample)
        }
        if len(foreseen) <= MOST_FORESEEN:
            keep |= foreseen
        steps = tuple(sorted(step for step in keep if reached < step < trial.steps))
        return self._start(trial, scores, self._workers, end_step=trial.steps, keep=steps)

    def _start(self, trial: Trial, artefact: Artefact, workers: Workers, **details: Any) -> Job:
        study = self._study
        job = Job(
            trial=trial.number,
            recipe=trial.recipe.resolved(),
            identity=trial.sample.graph.fingerprint,
            metric=study.search.metric,
            store=study.store.address,
            dataset=study.dataset_of(trial).key,
            workers=workers,
            artefact=artefact.name,
            output_key=self._inventory.key(trial, artefact),
            is_teachers=not isinstance(artefact, Scores | Latency | Annotations),
            **details,
        )
        self.running.append(job)
        return job
