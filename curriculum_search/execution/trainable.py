"""The Ray Tune trainable of a study, which runs one job on a thread and reports its events.

`tune.report` waits for the driver, which may be waiting for a lock that the job holds. So the job's
thread never calls it, and only puts events in a queue.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

from ray import tune

from curriculum_search.environment import restore_home
from curriculum_search.execution.jobs import (
    EventCallback,
    Job,
    WorkerEvent,
    error_event,
    forward_warnings_and_heartbeats,
    init_device,
    run_job,
)
from curriculum_search.execution.ranks import run_distributed_job


class DeviceFailed(Exception):
    """The worker's GPU has failed. Raising makes Tune replace the worker, and the job resumes."""


def trainable(config: dict[str, str]) -> None:
    """Run the job in `config["job"]`, and report each of its events to Tune as JSON."""
    restore_home()
    job = Job.model_validate_json(config["job"])
    if not job.workers.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The job's thread ends the stream with None, or with the exception to raise here.
    events: SimpleQueue[WorkerEvent | BaseException | None] = SimpleQueue()
    last_report_time = time.monotonic()
    stopped = threading.Event()

    def report(event: WorkerEvent) -> None:
        """Queue an event with the time since the last one, or end a job that Tune has stopped."""
        nonlocal last_report_time
        if stopped.is_set():
            raise SystemExit
        now = time.monotonic()
        seconds = now - last_report_time
        last_report_time = now
        events.put(event.model_copy(update={"seconds": seconds}))

    def run() -> None:
        try:
            final_event = _execute(job, report)
            if final_event.device_error:
                report(WorkerEvent(warning=f"A device has failed. {final_event.device_error}"))
                raise DeviceFailed(final_event.device_error)
            report(final_event)
            events.put(None)
        except BaseException as error:
            events.put(error)

    _job_thread_queue().put(run)
    try:
        while event := events.get():
            if isinstance(event, BaseException):
                raise event
            tune.report({"event": event.model_dump_json()})
    finally:
        stopped.set()


def resources(config: dict[str, str]) -> tune.PlacementGroupFactory:
    """Return a job's resources as one bundle, so that its ranks share a node and its GPUs."""
    job = Job.model_validate_json(config["job"])
    return tune.PlacementGroupFactory([{"CPU": job.workers.cpus, "GPU": job.workers.gpus}])


def _execute(job: Job, report: EventCallback) -> WorkerEvent:
    """Run a job in this process or on several ranks, and return its final event."""
    forward_warnings_and_heartbeats(report)
    if job.workers.processes == 1:
        init_device(job)
    report(WorkerEvent())  # from here on, the worker's death counts against the job
    if job.workers.processes > 1:
        return run_distributed_job(job, report)
    try:
        run_job(job, lambda progress: report(WorkerEvent(progress=progress)))
    except Exception as error:
        return error_event(error)
    return WorkerEvent()


@cache
def _job_thread_queue() -> SimpleQueue[Callable[[], None]]:
    """Return the task queue of this process's job thread, which the first call starts.

    All jobs run on one thread, since torch keeps its settings and caches per thread.
    """
    tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get()()

    threading.Thread(target=serve, daemon=True).start()
    return tasks
