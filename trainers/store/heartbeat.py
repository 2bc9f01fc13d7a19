"""Leases in a bucket. S3 has no locks, so a living process keeps writing its lease again."""

import io
import math
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trainers.store.base import Lease
from trainers.store.s3 import Objects

BEAT_SECONDS = 4
PAUSE_SECONDS = 1
"""The least time between two writes of one object that R2 and GCS allow."""
SILENCE_SECONDS = 20
"""A lease that stays the same while we watch it for this long is a dead process's."""
STALE_SECONDS = 120
"""A reader that cannot wait and watch takes a lease of this age for a dead process's."""


class Heartbeat(Lease):
    def __init__(self, objects: Objects) -> None:
        self.name = f"leases/{uuid.uuid4().hex}"
        self._objects = objects
        self._held: frozenset[str] = frozenset()
        self._written, self._written_at = self._held, -math.inf
        self._writing = threading.Lock()

    @property
    def is_due(self) -> bool:
        return self._held != self._written or time.monotonic() - self._written_at > BEAT_SECONDS

    def hold(self, key: str) -> None:
        """Others see it after the next beat, which is a second or two away."""
        self._held |= {key}

    def held_by_others(self) -> set[str]:
        return held_keys(self._objects, besides=self.name)

    def claim(self, key: str) -> bool:
        """Old leases are watched too: their owners may have been waiting for the store."""
        self.hold(key)
        self.beat(self._objects)
        objects, deadline = self._objects, time.monotonic() + SILENCE_SECONDS
        others = [entry.name for entry in objects.list("leases/") if entry.name != self.name]
        rivals = {name: objects.tag(name) for name in others if key in _keys(objects, name)}
        while rivals and time.monotonic() < deadline:
            time.sleep(1)
            if any(objects.tag(name) not in (tag, None) for name, tag in rivals.items()):
                return False
        for name in rivals:
            objects.delete(name)
        return True

    def beat(self, objects: Objects) -> None:
        with self._writing:
            time.sleep(max(self._written_at + PAUSE_SECONDS - time.monotonic(), 0))
            held = self._held
            content = "\n".join([uuid.uuid4().hex, *held])
            objects.put(self.name, io.BytesIO(content.encode()), only_if_new=False)
            self._written, self._written_at = held, time.monotonic()


@contextmanager
def lease(objects: Objects) -> Iterator[Lease]:
    own, ended = Heartbeat(objects), threading.Event()

    def keep_alive() -> None:
        while not ended.wait(PAUSE_SECONDS):
            if own.is_due:
                with suppress(OSError):
                    own.beat(objects.without_retries)
        with suppress(OSError):
            objects.without_retries.delete(own.name)

    thread = threading.Thread(target=keep_alive, daemon=True)
    thread.start()
    try:
        yield own
    finally:
        ended.set()
        thread.join(timeout=3)  # a store that hangs must not hold up Ctrl-C


def held_keys(objects: Objects, besides: str = "") -> set[str]:
    fresh = [entry.name for entry in objects.list("leases/") if entry.age < STALE_SECONDS]
    return {key for name in fresh if name != besides for key in _keys(objects, name)}


def _keys(objects: Objects, name: str) -> list[str]:
    objects.get(name, content := io.BytesIO())
    return content.getvalue().decode().split()[1:]
