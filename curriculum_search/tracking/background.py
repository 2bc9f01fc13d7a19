"""A thread for MLflow's calls. A database has no time-out, so one of them may never return."""

import logging
import threading
import time
from collections.abc import Callable

from trainers.progress import heartbeat

SILENCE_SECONDS = 60
"""How long MLflow may give no answer before a command ends without it."""
PARTING_SECONDS = 8
"""How long a command that was stopped, or has failed, waits for MLflow in all."""

log = logging.getLogger(__name__)


class Background:
    def __init__(self, work: Callable[[], object]) -> None:
        self._answered = time.monotonic()
        self._thread = threading.Thread(target=work, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def on_answer(self) -> None:
        self._answered = time.monotonic()

    def wait(self, hurried: bool = False) -> None:
        """Until the work ends, or MLflow falls silent. The thread is then left behind."""
        if hurried:
            return self._thread.join(PARTING_SECONDS)
        self.on_answer()
        while self._thread.is_alive():
            if time.monotonic() - self._answered > SILENCE_SECONDS:
                return log.warning("MLflow has fallen silent. Its runs will be filled in later.")
            heartbeat.beat()
            self._thread.join(0.1)
        return None
