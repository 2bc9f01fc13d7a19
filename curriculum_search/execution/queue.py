"""The job queue, which chooses a free worker's next job so that no artefact is built twice.

A trial first needs its prerequisites (a teacher, a pre-trained model, a distilled corpus), which
set-up jobs build. A student job then trains and scores its model. Trials whose schedules begin
alike share those steps: a trial whose next steps another job is already training waits without a
worker, and then resumes from that job's checkpoint.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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

MAX_SPECULATIVE_CHECKPOINTS = 24
"""How many checkpoints one job may leave for samples which have not been chosen yet."""
MIN_TOKENS_PER_GPU = 8192
"""The smallest share of a batch that is worth one more GPU. This is an estimate: a step launches
about 1,200 kernels at any batch size, so a small share is hardly faster than the whole."""


class StoreCache:
    """A cache of which of each trial's artefacts are in the store, since a bucket is slow to list.

    If another study makes an entry stale, the cost is one job with nothing to do.
    """

    def __init__(self, study: Study, lease: Lease, processor_name: str = "") -> None:
        """`processor_name` is the workers' kind of CPU, which is part of a latency's key."""
        self._store = study.store
        self._lease = lease
        self._exists_by_key: dict[str, bool] = {}
        self._names = cache(study.store.names)
        self._has_intact = cache(study.store.has_intact)
        self._workspace = cache(partial(study.workspace, machine=processor_name))
        self.graph = cache(study.graph)
        self.checkpoints = cache(self._find_checkpoints)

    def key(self, trial: Trial, artefact: Artefact) -> str:
        """Return the store key of one of a trial's artefacts."""
        return self._workspace(trial).key(artefact)

    def scores_key(self, trial: Trial) -> str:
        return self.key(trial, self.graph(trial).scores)

    def has(self, key: str) -> bool:
        if key not in self._exists_by_key:
            self._exists_by_key[key] = self._store.has(key)
        return self._exists_by_key[key]

    def missing_prerequisites(self, trial: Trial) -> list[Artefact]:
        """Return the trial's prerequisites that are not stored and can be built now."""
        return ready_to_build(
            self.graph(trial).prerequisites, self._workspace(trial), self._has_intact
        )

    def missing_parts(self, trial: Trial, artefact: Artefact) -> list[Artefact]:
        """Return the unbuilt shards of an artefact that is built in parts, such as a corpus."""
        parts = artefact.parts(self._workspace(trial))
        return [part for part in parts if not self.has(self.key(trial, part))]

    def hold(self, trial: Trial) -> None:
        """Lease the key prefixes that the trial will write under next, so `clean` spares them."""
        workspace = self._workspace(trial)
        prefixes = [
            artefact.scratch_prefix(workspace) for artefact in self.missing_prerequisites(trial)
        ]
        for prefix in filter(None, prefixes or [self.checkpoints(trial).prefix]):
            self._lease.hold(prefix)

    def resume_step(self, trial: Trial) -> int:
        """Return the last step of the trial's student that the store already has."""
        checkpoints = self.checkpoints(trial)
        if self.has(checkpoints.model_key) or self.has(self.scores_key(trial)):
            return trial.steps
        return max(checkpoints.stored_steps(self._names), default=0)

    def on_checkpoint(self) -> None:
        """Invalidate the cached listings, since a job has written a checkpoint."""
        self._names.cache_clear()

    def on_job_end(self, job: Job, trial: Trial) -> None:
        """Invalidate the entries that the job may have changed."""
        self.on_checkpoint()
        if job.trains_student and self._store.has(job.output_key):
            self._exists_by_key.pop(self.checkpoints(trial).model_key, None)
            self._exists_by_key[job.output_key] = True
        else:  # a teacher may have changed, and with it every key
            self._exists_by_key.clear()
            for lookup in (self._has_intact, self._workspace, self.graph, self.checkpoints):
                lookup.cache_clear()

    def _find_checkpoints(self, trial: Trial) -> Checkpoints:
        """Return the student's checkpoints, whose keys are known once its prerequisites exist."""
        return self.graph(trial).student.checkpoints(self._workspace(trial))


@dataclass
class JobQueue:
    """The source of the jobs that unfinished trials need next, and the list of running jobs."""

    _study: Study
    _policy: Policy
    _store_cache: StoreCache
    _workers: Workers
    running: list[Job] = field(default_factory=list)

    def finish(self, job: Job) -> bool:
        """Remove a job from the running ones, and return whether its artefact is now stored."""
        self.running.remove(job)
        self._store_cache.on_job_end(job, self._study.trials[job.trial])
        return self._store_cache.has(job.output_key)

    def disable_scale_up(self) -> None:
        """Give no later set-up job more processes than a trial gets."""
        self._workers = replace(self._workers, max_processes=1)

    def take(self, trials: Sequence[Trial]) -> Job | None:
        """Start the most useful job that these unfinished trials have ready, if there is one.

        Set-up jobs come first. Next is the student whose coming steps the most trials share, and of
        equals the longest, so that the workers finish together.
        """
        resume_steps: dict[Trial, int] = {}
        for trial in trials:
            self._store_cache.hold(trial)
            missing = self._missing_setup(trial)
            if missing:
                job = self._start_setup(trial, missing)
                if job:
                    return job
            elif not any(job.trial == trial.number and job.trains_student for job in self.running):
                resume_step = self._store_cache.resume_step(trial)
                if not any(self._will_provide(job, trial, resume_step) for job in self.running):
                    resume_steps[trial] = resume_step
        if not resume_steps:
            return None

        def priority(trial: Trial) -> tuple[int, int]:
            resume_step = resume_steps[trial]
            others = (other.sample for other in trials if other is not trial)
            num_dependants = sum(trial.sample.shared_steps(other) > resume_step for other in others)
            return num_dependants, trial.steps - resume_step

        trial = max(resume_steps, key=priority)
        return self._start_student(trial, resume_steps[trial], trials)

    def _missing_setup(self, trial: Trial) -> list[Artefact]:
        """Return what to build before the trial's student. Any timing comes first."""
        search = self._study.search
        if search.times_trials and trial.latency_ms is None:
            return [self._store_cache.graph(trial).latency(search.int8)]
        return self._store_cache.missing_prerequisites(trial)

    def _start_setup(self, trial: Trial, missing: Sequence[Artefact]) -> Job | None:
        """Start a job for the first missing artefact, or shard of one, that no job is building."""
        running_keys = {job.output_key for job in self.running}
        for artefact in missing:
            for target in self._store_cache.missing_parts(trial, artefact) or [artefact]:
                if self._store_cache.key(trial, target) not in running_keys:
                    workers = self._setup_workers(trial, target)
                    return self._start(
                        trial, target, workers, setup_batches=target.resources.batches
                    )
        return None

    def _setup_workers(self, trial: Trial, artefact: Artefact) -> Workers:
        """Return a set-up job's resources. A training job that runs alone takes the idle GPUs."""
        if self.running or not artefact.resources.batches:
            return self._workers
        return self._workers.scaled_up(
            trial.recipe.teacher.training.batch_tokens // MIN_TOKENS_PER_GPU
        )

    def _will_provide(self, job: Job, trial: Trial, resume_step: int) -> bool:
        """Return whether `job` will store the trial's scores, or a checkpoint that it can use.

        A checkpoint is of use if it is past `resume_step` and within the steps that both share.
        """
        if not job.trains_student:
            return False
        if job.output_key == self._store_cache.scores_key(trial):
            return True
        job_trial = self._study.trials[job.trial]
        checkpoints = self._store_cache.checkpoints
        if job_trial.compared and checkpoints(job_trial).prefix != checkpoints(trial).prefix:
            return False  # `shared_steps` ignores the corpus, in which compared recipes may differ
        shared_steps = trial.sample.shared_steps(job_trial.sample)
        return any(resume_step < step <= shared_steps for step in job.saved_steps)

    def _start_student(self, trial: Trial, resume_step: int, unfinished: Sequence[Trial]) -> Job:
        """Start a trial's student job, with checkpoints at the steps where others may branch."""
        sample = trial.sample
        scores = self._store_cache.graph(trial).scores
        branch_steps = set(sample.training_spec.branch_points)
        for other in unfinished:
            branch_steps.update(other.sample.checkpoint_steps_needed_from(sample))
        speculative_steps = {
            step
            for untried in self._policy.untried()
            for step in untried.checkpoint_steps_needed_from(sample)
        }
        if len(speculative_steps) <= MAX_SPECULATIVE_CHECKPOINTS:
            branch_steps |= speculative_steps
        steps = tuple(sorted(step for step in branch_steps if resume_step < step < trial.steps))
        return self._start(
            trial, scores, self._workers, end_step=trial.steps, checkpoint_steps=steps
        )

    def _start(self, trial: Trial, artefact: Artefact, workers: Workers, **job_fields: Any) -> Job:
        """Create the job that builds one of a trial's artefacts, and list it as running."""
        study = self._study
        job = Job(
            trial=trial.number,
            recipe=trial.recipe.resolved(),
            recipe_fingerprint=trial.sample.graph.fingerprint,
            metric=study.search.metric,
            store=study.store.address,
            dataset=study.dataset_of(trial).key,
            workers=workers,
            artefact=artefact.name,
            output_key=self._store_cache.key(trial, artefact),
            involves_teacher=not isinstance(artefact, Scores | Latency | Annotations),
            **job_fields,
        )
        self.running.append(job)
        return job
