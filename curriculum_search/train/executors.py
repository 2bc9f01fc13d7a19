"""Where a recipe's jobs run, if not in the driver's process: on local ranks, or on Ray."""

import logging
import os
from collections.abc import Callable
from functools import partial

from curriculum_search.cluster.allocation import Allocation
from curriculum_search.cluster.capacity import (
    NODE_START_SECONDS,
    WaitTimeout,
    Workers,
    requested_workers,
)
from curriculum_search.cluster.connection import connected
from curriculum_search.execution.jobs import Job
from curriculum_search.execution.ranks import RankDied, run_distributed_job, stop_ranks
from curriculum_search.execution.stalls import StallDetector
from curriculum_search.formatting import format_count
from curriculum_search.space.settings import SearchSettings
from curriculum_search.train.driver import RecipeDriver
from trainers.errors import InputError, TrainingError
from trainers.store import Store

DriverFactory = Callable[[Workers], RecipeDriver]
"""Returns the driver of a recipe, once the shape of its worker is known."""

log = logging.getLogger(__name__)


def local_workers(search: SearchSettings) -> Workers:
    """Return the processes and GPUs that train on this machine, and hide GPUs that must not.

    Raises InputError if the settings ask for more GPUs than torch can use.
    """
    if search.gpus_per_trial == 0:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch

    num_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    workers = requested_workers(search, has_gpus=num_gpus > 0)
    if workers.gpus > num_gpus:
        key = "gpus_per_trial" if search.gpus_per_trial else "processes_per_trial"
        raise InputError(
            f"search.{key} asks for {format_count(workers.gpus, 'GPU')}, and torch finds "
            f"{num_gpus or 'none'} here. Lower it, or set search.gpus_per_trial to 0 to train on "
            "CPU."
        )
    if num_gpus > workers.processes and Allocation.from_environment():
        log.warning(
            f"the job has {num_gpus} GPUs, and training uses {workers.processes}. To use them all, "
            f"add --set search.gpus_per_trial={num_gpus}."
        )
    return workers


def run_on_ranks(make_driver: DriverFactory, workers: Workers) -> None:
    """Run a recipe's jobs on child processes, and start new ones whenever one dies."""
    log.info(f"Training with {workers.description}.")
    driver = make_driver(workers)
    try:
        while job := driver.next_job():
            _run_job_on_ranks(driver, job)
    finally:
        stop_ranks(workers.processes)
    if driver.fatal_error:
        raise TrainingError(driver.fatal_error)


def _run_job_on_ranks(driver: RecipeDriver, job: Job) -> None:
    """Run one job, and tell the driver how it ended. A failed GPU counts as a dead worker."""
    try:
        final_event = run_distributed_job(job, partial(driver.on_result, job))
    except RankDied as death:
        driver.on_worker_death(job, str(death))
        return
    if final_event.device_error:
        driver.on_worker_death(job, final_event.device_error)
    else:
        driver.on_job_end(job, final_event)


def run_on_ray(make_driver: DriverFactory, search: SearchSettings, store: Store) -> None:
    """Run a recipe's jobs on one worker of the Ray cluster, and on another whenever that dies."""
    with connected(search) as connection:
        # These import Ray, which reads the settings that `connected` has made.
        from curriculum_search.cluster.preflight import check_store_is_shared, wait_for_capacity
        from curriculum_search.execution.tuning import run_jobs

        timeout = WaitTimeout(log.info, NODE_START_SECONDS)
        capacity = wait_for_capacity(search, connection, timeout)
        check_store_is_shared(store, capacity, timeout)
        log.info(f"Training on {connection.name}, with {capacity.workers.description}.")
        driver = make_driver(capacity.workers)
        run_jobs(driver, capacity, StallDetector(60 * search.stall_minutes), log.info)
    if driver.fatal_error:
        raise TrainingError(driver.fatal_error)
