"""The Ray Tune trainable: runs one job, and reports as it goes."""

import os
import time

from ray import tune

from curriculum_search.execution.jobs import Job, WorkerEvent
from curriculum_search.execution.ranks import work_together
from curriculum_search.execution.work import event_for, forward_warnings, work
from curriculum_search.isolation import restore_home


def trainable(config: dict[str, str]) -> None:
    last = time.monotonic()

    def report(event: WorkerEvent) -> None:
        nonlocal last
        seconds, last = time.monotonic() - last, time.monotonic()
        tune.report({"event": event.model_copy(update={"seconds": seconds}).model_dump_json()})

    restore_home()
    forward_warnings(report)
    job = Job.model_validate_json(config["job"])
    if not job.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    report(ending := WorkerEvent())
    if job.processes > 1:
        ending = work_together(job, report)
    else:
        try:
            work(job, lambda progress: report(WorkerEvent(progress=progress)))
        except Exception as error:
            ending = event_for(error)
    report(ending)


def resources(config: dict[str, str]) -> tune.PlacementGroupFactory:
    """One bundle, so that all the processes of a job are on one node and see all of its GPUs."""
    job = Job.model_validate_json(config["job"])
    return tune.PlacementGroupFactory([{"CPU": job.threads * job.processes, "GPU": job.gpus}])
