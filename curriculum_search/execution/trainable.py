"""The Ray Tune trainable: has a thread run one job, and passes on what that reports.

`tune.report` waits for the driver, which may be waiting for a lock that the job holds. So the job
never calls it, and only puts its events in a queue.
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
    forward_signs_of_life,
    run_job,
    take_device,
)
from curriculum_search.execution.ranks import run_distributed_job


class DeviceFailed(Exception):
    """Tune ends a worker whose trainable raises, and the job goes on in a new one."""


def trainable(config: dict[str, str]) -> None:
    restore_home()
    job = Job.model_validate_json(config["job"])
    if not job.workers.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    events: SimpleQueue[WorkerEvent | BaseException | None] = SimpleQueue()
    last, stopped = time.monotonic(), threading.Event()

    def report(event: WorkerEvent) -> None:
        nonlocal last
        if stopped.is_set():
            raise SystemExit
        seconds, last = time.monotonic() - last, time.monotonic()
        events.put(event.model_copy(update={"seconds": seconds}))

    def run() -> None:
        try:
            if (ending := _ending(job, report)).device_error:
                report(WorkerEvent(warning=f"A device has failed. {ending.device_error}"))
                raise DeviceFailed(ending.device_error)
            report(ending)
            events.put(None)
        except BaseException as death:
            events.put(death)

    _working_thread().put(run)
    try:
        while event := events.get():
            if isinstance(event, BaseException):
                raise event
            tune.report({"event": event.model_dump_json()})
    finally:
        stopped.set()


def resources(config: dict[str, str]) -> tune.PlacementGroupFactory:
    """One bundle, so that all the processes of a job are on one node and see all of its GPUs."""
    job = Job.model_validate_json(config["job"])
    return tune.PlacementGroupFactory([{"CPU": job.workers.cpus, "GPU": job.workers.gpus}])


def _ending(job: Job, report: EventCallback) -> WorkerEvent:
    forward_signs_of_life(report)
    if job.workers.processes == 1:
        take_device(job)
    report(WorkerEvent())  # from here on, the worker's death counts against the job
    if job.workers.processes > 1:
        return run_distributed_job(job, report)
    try:
        run_job(job, lambda progress: report(WorkerEvent(progress=progress)))
    except Exception as error:
        return error_event(error)
    return WorkerEvent()


@cache
def _working_thread() -> SimpleQueue[Callable[[], None]]:
    """One for all of a process's jobs, since torch keeps settings and caches for each thread."""
    tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            tasks.get()()

    threading.Thread(target=serve, daemon=True).start()
    return tasks
