"""The driver of one recipe, which dispatches a job for each artefact that the store lacks."""

from curriculum_search.cluster.capacity import Workers
from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.monitoring import WorkerMonitor
from trainers.data.dataset import Dataset
from trainers.pipeline.artefact import Artefact, Workspace, ready_to_build
from trainers.pipeline.graph import ArtefactGraph
from trainers.progress import ProgressCallback
from trainers.store import Lease, Store


def next_missing_artefact(graph: ArtefactGraph, workspace: Workspace) -> Artefact | None:
    """Return the first artefact of a recipe's model folder that the store lacks, if any."""
    goals = [*graph.prerequisites, graph.scores]
    missing = ready_to_build(goals, workspace, workspace.store.has_intact)
    return missing[0] if missing else None


class RecipeDriver:
    """A `JobSource` that runs one job at a time: each prerequisite, and then the student.

    Its only state is in the store, so a job whose worker dies is simply dispatched again.
    """

    def __init__(
        self,
        graph: ArtefactGraph,
        dataset: Dataset,
        store: Store,
        lease: Lease,
        on_progress: ProgressCallback,
        workers: Workers,
    ) -> None:
        self.fatal_error: str | None = None
        """Why training cannot go on."""
        self.workers = workers
        self.num_running_jobs = 0
        self._graph = graph
        self._dataset = dataset
        self._store = store
        self._lease = lease
        self._on_progress = on_progress
        self._monitor = WorkerMonitor()

    @property
    def is_waiting_for_workers(self) -> bool:
        return self.num_running_jobs > 0 and not self._monitor.has_started_jobs

    @property
    def must_stop(self) -> bool:
        return self.fatal_error is not None

    def job_name(self, job: Job) -> str:
        return "the model" if job.trains_student else f"the job '{job.artefact}'"

    def is_scaled_up(self, job: Job) -> bool:
        """Return False: every job has the resources that the user asked for."""
        return False

    def set_workers(self, workers: Workers) -> None:
        self.workers = workers

    def next_job(self) -> Job | None:
        """Return the next job, or None if one is running, has failed, or all are done."""
        if self.must_stop or self.num_running_jobs:
            return None
        graph = self._graph
        workspace = Workspace(self._dataset, self._store)  # a new one, since it caches keys
        missing = next_missing_artefact(graph, workspace)
        if missing is None:
            return None
        scratch_prefix = missing.scratch_prefix(workspace)
        if scratch_prefix:
            self._lease.hold(scratch_prefix)
        trains_student = missing not in graph.prerequisites
        artefact = graph.scores if trains_student else missing
        job = Job(
            trial=0,
            recipe=graph.original_recipe.resolved(),
            recipe_fingerprint=graph.fingerprint,
            metric=graph.metric.name,
            store=self._store.address,
            dataset=self._dataset.key,
            workers=self.workers,
            artefact=artefact.name,
            output_key=workspace.key(artefact),
            end_step=graph.student.training_spec.steps if trains_student else 0,
        )
        self.num_running_jobs = 1
        return job

    def on_result(self, job: Job, event: WorkerEvent) -> None:
        self._monitor.on_result(job, event)
        if event.progress:
            self._on_progress(event.progress)

    def on_job_end(self, job: Job, final_event: WorkerEvent) -> None:
        """Record how a job ended. Any error is fatal, since there is no other model to train."""
        self._monitor.on_job_end(job)
        self.num_running_jobs = 0
        if final_event.fatal_error:
            self.fatal_error = final_event.fatal_error
        elif final_event.trial_error:
            self.fatal_error = f"Training failed on {self.job_name(job)}. {final_event.trial_error}"

    def on_unschedulable(self, job: Job) -> None:
        self.on_job_end(job, WorkerEvent())

    def on_worker_death(self, job: Job, reason: str) -> None:
        self.on_job_end(job, self._monitor.on_worker_death(job, self.job_name(job), reason))
