"""What the running processes need of a store, so that nobody cleans it away or does it twice."""

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from trainers.store import Store


class Lease:
    """A locked file of keys. The lock ends with its process, however that ends."""

    def __init__(self, store: Store, file: IO[str]) -> None:
        self._store, self._file = store, file
        self._held: set[str] = set()

    def hold(self, key: str) -> None:
        if key not in self._held:
            self._held.add(key)
            print(key, file=self._file, flush=True)

    def held_by_others(self) -> set[str]:
        return held_keys(self._store, besides=self._file.name)


@contextmanager
def lease(store: Store) -> Iterator[Lease]:
    path = store.folder("leases") / uuid.uuid4().hex
    with path.open("w", encoding="utf-8") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        own = Lease(store, file)
        own.hold("drafts")
        try:
            yield own
        finally:
            path.unlink(missing_ok=True)


def held_keys(store: Store, besides: str = "") -> set[str]:
    """The keys in the leases of living processes."""
    held: set[str] = set()
    for name in store.names("leases"):
        path = store.root / "leases" / name
        if str(path) == besides:
            continue
        try:
            with path.open(encoding="utf-8") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    held.update(file.read().split())
        except FileNotFoundError:
            continue
    return held
