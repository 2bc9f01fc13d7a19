"""Heartbeat timeouts, so that neither a stuck job nor a stuck driver keeps its machines.

The time since a heartbeat is accumulated in short ticks and not read from the clock. So a period in
which the driver was suspended, or was itself waiting for the store, does not count.
"""

import faulthandler
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from curriculum_search.execution.jobs import Job
from curriculum_search.formatting import format_duration
from trainers.progress import heartbeat

TICK_SECONDS = 1
MIN_DRIVER_TIMEOUT_SECONDS = 900
"""Ray may take ten minutes to start on Slurm's nodes."""


class StallDetector:
    """The heartbeat timeouts of jobs, which are identified by their `output_key`.

    Each stall doubles that job's timeout, since it may only be slow.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._last_tick_time = time.monotonic()
        self._silent_seconds: dict[str, float] = {}
        self._stall_counts = Counter[str]()

    def on_heartbeat(self, job: Job) -> None:
        self._silent_seconds.pop(job.output_key, None)

    def overdue(self, jobs: Iterable[Job]) -> dict[str, float]:
        """Advance one tick, and return the seconds of silence of the jobs that just timed out."""
        now = time.monotonic()
        tick_seconds = min(now - self._last_tick_time, TICK_SECONDS)
        self._last_tick_time = now
        self._silent_seconds = {
            job.output_key: self._silent_seconds.get(job.output_key, 0) + tick_seconds
            for job in jobs
        }
        stalled_keys = [
            key
            for key, seconds in self._silent_seconds.items()
            if seconds > self._timeout_seconds * 2 ** self._stall_counts[key]
        ]
        self._stall_counts.update(stalled_keys)
        return {key: self._silent_seconds.pop(key) for key in stalled_keys}


@contextmanager
def watchdog(timeout_seconds: float, resume_command: str) -> Iterator[None]:
    """Exit this process if its heartbeat stops during the block. Ray then frees its workers."""
    timeout_seconds = max(timeout_seconds, MIN_DRIVER_TIMEOUT_SECONDS)
    silent_seconds = 0
    stopped = threading.Event()

    def on_heartbeat() -> None:
        nonlocal silent_seconds
        silent_seconds = 0

    def monitor() -> None:
        nonlocal silent_seconds
        while not stopped.wait(TICK_SECONDS):
            silent_seconds += TICK_SECONDS
            if silent_seconds > timeout_seconds:
                _dump_stacks_and_exit(timeout_seconds, resume_command)

    previous_listener = heartbeat.listener
    heartbeat.listener = on_heartbeat
    threading.Thread(target=monitor, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
        heartbeat.listener = previous_listener


def _dump_stacks_and_exit(stuck_seconds: float, resume_command: str) -> None:
    """Print every thread's stack and how to resume, and exit with status 1.

    It takes no lock and runs no exit handler, since the stuck thread may hold what those need.
    """
    message = (
        f"\nError: The driver has been stuck for {format_duration(stuck_seconds)}, at the places "
        f"above. To resume:\n  {resume_command}\n"
    )
    try:
        faulthandler.dump_traceback(sys.stderr)
        os.write(sys.stderr.fileno(), message.encode())
    finally:
        os._exit(1)
