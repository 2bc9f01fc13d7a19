"""Data-parallel jobs: one child process per rank, supervised by a trainable or by `train`.

A rank may block for hours on a peer that has died, so any failure kills all the ranks.
"""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from curriculum_search.environment import blocked_signals
from curriculum_search.execution.jobs import (
    EventCallback,
    Job,
    WorkerEvent,
    error_event,
    forward_warnings_and_heartbeats,
    run_job,
)
from trainers.progress import Progress, ignore_progress

EXIT_WAIT_SECONDS = 1
"""How long to wait, after an error, for the exit of a dying rank that may have caused it."""


class RankDied(Exception):
    """A rank's process exited. That counts as a dead worker, so the job is resumed."""


def run_distributed_job(job: Job, report: EventCallback) -> WorkerEvent:
    """Run a job on several ranks, and return its final event. A failure discards the ranks."""
    group = _worker_group(job.workers.processes)
    final_event = None
    try:
        final_event = group.run(job, report)
        return final_event
    finally:
        if final_event is None or final_event.is_error:
            stop_ranks(job.workers.processes)


def stop_ranks(world_size: int) -> None:
    """Kill the ranks that the last job left waiting for another, if there are any."""
    if _worker_group.cache_info().currsize:
        _worker_group(world_size).kill()
        _worker_group.cache_clear()


@dataclass
class WorkerGroup:
    """The processes of a `torch.distributed` group, each with a pipe to this process."""

    _rendezvous_dir: str
    _processes: list[BaseProcess] = field(default_factory=list)
    _pipes: list[Connection] = field(default_factory=list)

    def spawn(self, world_size: int) -> None:
        """Start one process per rank, which then waits for jobs."""
        context = multiprocessing.get_context("spawn")
        resource_tracker.ensure_running()  # or the first spawn starts it, and unblocks SIGINT
        for rank in range(world_size):
            parent_pipe, child_pipe = context.Pipe()
            process = context.Process(
                target=_rank_main,
                args=(rank, world_size, self._rendezvous_dir, child_pipe),
                daemon=True,
            )
            # Ctrl-C goes to every process of a terminal, and only the supervisor should act on it.
            with blocked_signals(signal.SIGINT):
                process.start()
            child_pipe.close()
            self._processes.append(process)
            self._pipes.append(parent_pipe)

    def run(self, job: Job, report: EventCallback) -> WorkerEvent:
        """Run a job on all ranks and return its final event. Raise `RankDied` if one exits."""
        try:
            final_event = self._relay(job, report)
        except (EOFError, ConnectionError):
            final_event = None
        if not final_event or final_event.is_error:
            self._check_alive()
        assert final_event
        return final_event

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()
        shutil.rmtree(self._rendezvous_dir, ignore_errors=True)

    def _relay(self, job: Job, report: EventCallback) -> WorkerEvent:
        """Send a job to each rank, and forward their events until all finish or one fails.

        Return the first error event, or else an empty event.
        """
        for pipe in self._pipes:
            pipe.send(job)
        num_running = len(self._pipes)
        while num_running:
            readable_pipes: list[Any] = wait(self._pipes)
            for event in (pipe.recv() for pipe in readable_pipes):
                if event is None:
                    num_running -= 1
                elif event.is_error:
                    return event
                else:
                    report(event)
        return WorkerEvent()

    def _check_alive(self) -> None:
        """Wait briefly, and then raise `RankDied` if any rank's process has exited."""
        time.sleep(EXIT_WAIT_SECONDS)
        for rank, process in enumerate(self._processes):
            if not process.is_alive():
                raise RankDied(f"Its rank {rank} ended with status {process.exitcode}.")


@cache
def _worker_group(world_size: int) -> WorkerGroup:
    """Return this worker's ranks. They outlive a job, to keep their imports and compiled code."""
    group = WorkerGroup(tempfile.mkdtemp())
    group.spawn(world_size)
    return group


def _rank_main(rank: int, world_size: int, rendezvous_dir: str, pipe: Connection) -> None:
    """Join the process group as `rank`, and run each job that arrives on `pipe`.

    Events go back through the pipe, and None marks the successful end of a job.
    """
    threading.Thread(target=_exit_with_parent, args=[rendezvous_dir], daemon=True).start()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(world_size))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    forward_warnings_and_heartbeats(pipe.send)

    def on_progress(progress: Progress) -> None:
        pipe.send(WorkerEvent(progress=progress))

    with ExitStack() as stack, suppress(EOFError):
        try:
            from trainers.training.distributed import process_group

            group = stack.enter_context(process_group(f"file://{rendezvous_dir}/rendezvous"))
            while True:
                run_job(pipe.recv(), on_progress if group.is_main else ignore_progress, group)
                pipe.send(None)
        except Exception as error:
            pipe.send(error_event(error))
            pipe.recv()  # it stays in the group, or the others would have errors of their own


def _exit_with_parent(rendezvous_dir: str) -> None:
    """Block until the parent process dies, then remove the rendezvous folder and exit."""
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
    shutil.rmtree(rendezvous_dir, ignore_errors=True)
    os._exit(1)
