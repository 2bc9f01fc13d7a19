"""Deadlines for progress, so that neither a stuck job nor a stuck driver keeps its machines.

Silence is counted in short steps and not read from the clock. So the time in which the driver was
suspended, or itself waiting for the store, is held against nobody.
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

LONGEST_STEP_SECONDS = 1
LEAST_DRIVER_SECONDS = 900
"""Ray may take ten minutes to start on Slurm's nodes."""


class StallDetector:
    """Of the jobs. Each stall doubles a job's deadline, since it may only be slow."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._counted = seconds, time.monotonic()
        self._silences: dict[str, float] = {}
        self._stalls = Counter[str]()

    def on_sign_of_life(self, job: Job) -> None:
        self._silences.pop(job.output_key, None)

    def overdue(self, watched: Iterable[Job]) -> dict[str, float]:
        """The seconds of silence of those that have just run out of time, by what they make."""
        before, self._counted = self._counted, time.monotonic()
        step = min(self._counted - before, LONGEST_STEP_SECONDS)
        silences = {job.output_key: self._silences.get(job.output_key, 0) + step for job in watched}
        late = {k: s for k, s in silences.items() if s > self._seconds * 2 ** self._stalls[k]}
        self._silences = {key: silences[key] for key in silences if key not in late}
        self._stalls.update(late.keys())
        return late


@contextmanager
def watchdog(seconds: float, again: str) -> Iterator[None]:
    """End this process if its pulse stops in the block. Ray then frees its workers.

    `again` is the command that resumes.
    """
    seconds, silence, ended = max(seconds, LEAST_DRIVER_SECONDS), 0, threading.Event()

    def on_beat() -> None:
        nonlocal silence
        silence = 0

    def watch() -> None:
        nonlocal silence
        while not ended.wait(LONGEST_STEP_SECONDS):
            if (silence := silence + LONGEST_STEP_SECONDS) > seconds:
                _give_up(
                    f"The study has been stuck for {format_duration(seconds)}, at the places above",
                    again,
                )

    before, heartbeat.listener = heartbeat.listener, on_beat
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        heartbeat.listener = before


def _give_up(problem: str, again: str) -> None:
    """It takes no lock and runs no handler, since the stuck thread may hold what those need."""
    try:
        faulthandler.dump_traceback(sys.stderr)
        os.write(sys.stderr.fileno(), f"\nError: {problem}. To resume:\n  {again}\n".encode())
    finally:
        os._exit(1)
