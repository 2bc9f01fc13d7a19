"""The processes that train one job together. The trainable's own process only watches them.

A rank that has lost another may wait for it for hours, so at any failure all are ended.
"""

import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Any

from curriculum_search.execution.jobs import (
    EventCallback,
    Job,
    WorkerEvent,
    error_event,
    forward_signs_of_life,
    run_job,
)
from trainers.progress import Progress, ignore_progress

DYING_SECONDS = 1
"""A rank's death may be heard of first as another's error, so an error waits this long for one."""


class RankDied(Exception):
    """Tune takes it for the death of the worker, and the job goes on from its last checkpoint."""


def run_distributed_job(job: Job, report: EventCallback) -> WorkerEvent:
    """Returns the event that ends the job."""
    ranks, ending = _worker_group(job.workers.processes), None
    try:
        ending = ranks.run(job, report)
        return ending
    finally:
        if not ending or ending.is_error:
            ranks.kill()
            _worker_group.cache_clear()


class Ranks:
    def __init__(self, size: int) -> None:
        context, self._folder = multiprocessing.get_context("spawn"), tempfile.mkdtemp()
        self._processes, self._pipes = [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(rank, size, self._folder, theirs), daemon=True
            )
            process.start()
            theirs.close()
            self._processes.append(process)
            self._pipes.append(ours)

    def run(self, job: Job, report: EventCallback) -> WorkerEvent:
        try:
            ending = self._relay(job, report)
        except (EOFError, ConnectionError):
            ending = None
        if not ending or ending.is_error:
            self._check_alive()
        assert ending
        return ending

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _relay(self, job: Job, report: EventCallback) -> WorkerEvent:
        for pipe in self._pipes:
            pipe.send(job)
        working = len(self._pipes)
        while working:
            ready: list[Any] = wait(self._pipes)
            for event in (pipe.recv() for pipe in ready):
                if event is None:
                    working -= 1
                elif event.is_error:
                    return event
                else:
                    report(event)
        return WorkerEvent()

    def _check_alive(self) -> None:
        time.sleep(DYING_SECONDS)
        for rank, process in enumerate(self._processes):
            if not process.is_alive():
                raise RankDied(f"Its rank {rank} ended with status {process.exitcode}.")


@cache
def _worker_group(size: int) -> Ranks:
    """They stay for the worker's next job, with what they have imported and compiled."""
    return Ranks(size)


def _serve(rank: int, size: int, folder: str, pipe: Connection) -> None:
    """Work on each job that comes, and send None for its end."""
    threading.Thread(target=_end_with_the_parent, args=[folder], daemon=True).start()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    forward_signs_of_life(pipe.send)

    def watch(progress: Progress) -> None:
        pipe.send(WorkerEvent(progress=progress))

    with ExitStack() as stack, suppress(EOFError):
        try:
            from trainers.training.distributed import process_group

            group = stack.enter_context(process_group(f"file://{folder}/rendezvous"))
            while True:
                run_job(pipe.recv(), watch if group.is_main else ignore_progress, group)
                pipe.send(None)
        except Exception as error:
            pipe.send(error_event(error))
            pipe.recv()  # it stays in the group, or the others would have errors of their own


def _end_with_the_parent(folder: str) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)
