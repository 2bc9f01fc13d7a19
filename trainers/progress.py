"""Progress reports from long work, and a heartbeat for work that has no progress to report."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

CurvePoint = dict[str, float]
"""One point of a training curve: `step`, and the metrics measured at that step."""
HEARTBEAT_SECONDS = 2


@dataclass(frozen=True)
class Progress:
    """A progress report: `done` of the `total` units of the work labelled `task`."""

    task: str
    done: int
    total: int
    points: list[CurvePoint] = field(default_factory=list)
    """The points of the curve that have not been reported yet."""
    steps_trained: int = 0
    """The steps computed since the last report, as opposed to found in the store."""


ProgressCallback = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """Do nothing. This is the default progress callback."""


class Heartbeat:
    """A rate-limited liveness signal, by which a listener tells slow work from a hang."""

    def __init__(self) -> None:
        self.listener: Callable[[], object] = lambda: None
        self._last_beat_time = -math.inf

    def beat(self) -> None:
        """Call the listener, unless it was called recently. This is cheap enough for any loop."""
        now = time.monotonic()
        if now - self._last_beat_time > HEARTBEAT_SECONDS:
            self._last_beat_time = now
            self.listener()

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Beat from a background thread, during an external call that may be silent for hours."""
        stopped = threading.Event()

        def beat_until_stopped() -> None:
            while not stopped.wait(HEARTBEAT_SECONDS):
                self.beat()

        thread = threading.Thread(target=beat_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


heartbeat = Heartbeat()
"""The heartbeat of the current process."""
