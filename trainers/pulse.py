"""Signs of life from long work that has no progress to show, to tell it from a stall."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

BEAT_SECONDS = 2


class Pulse:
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


pulse = Pulse()
"""This process's."""
