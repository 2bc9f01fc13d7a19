"""Progress reports from long work, and a heartbeat for work that has no progress to report."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

CurvePoint = dict[str, float]
"""One place on a model's curves: `step`, and whatever was measured there."""
BEAT_SECONDS = 2


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int
    points: list[CurvePoint] = field(default_factory=list)
    """The points of the curve that have not been reported yet."""
    steps_trained: int = 0
    """The steps computed since the last report, as opposed to found in the store."""


ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The watcher that does nothing."""


class Heartbeat:
    """Signs of life from long work, by which a listener tells it from a stall."""

    def __init__(self) -> None:
        self.listener: Callable[[], object] = lambda: None
        self._last = -math.inf

    def beat(self) -> None:
        """Cheap enough for any loop."""
        if (now := time.monotonic()) - self._last > BEAT_SECONDS:
            self._last = now
            self.listener()

    @contextmanager
    def beating(self) -> Iterator[None]:
        """For another program's work, which may take hours and tells nothing meanwhile."""
        ended = threading.Event()

        def keep_on() -> None:
            while not ended.wait(BEAT_SECONDS):
                self.beat()

        (thread := threading.Thread(target=keep_on, daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


heartbeat = Heartbeat()
"""The heartbeat of the current process."""
