"""The interface of an artefact store, which the folder and S3 backends implement.

An artefact is a write-once folder of files, such as a model or a dataset. A record is an artefact
that holds a single JSON value.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from trainers.errors import Damaged, InputError
from trainers.files import read_json, write_json

STORE_VERSION = 1
MARKER_FILE = "store.json"
"""The file that marks a location as a store and gives its format version."""
RECORD_FILE = "record.json"

Writer = Callable[[Path], object]
"""A callback that fills an empty folder with an artefact's files."""

log = logging.getLogger(__name__)


class Lease(ABC):
    """The keys that a live process is using, so that no other deletes or recomputes them."""

    @abstractmethod
    def hold(self, key: str) -> None:
        """Add `key` to this lease."""

    @abstractmethod
    def keys_leased_by_others(self) -> set[str]:
        """Return the keys in all other live leases."""

    def claim(self, key: str) -> bool:
        """Add `key` to this lease, and return whether no other live lease has it."""
        self.hold(key)
        return key not in self.keys_leased_by_others()


class Store(ABC):
    """Artefacts addressed by keys such as `models/3fa1…`. The first write creates the store."""

    address: str

    @abstractmethod
    def check(self) -> None:
        """Raise InputError unless the location is empty or holds a readable store."""

    @abstractmethod
    def has(self, key: str) -> bool: ...

    @abstractmethod
    def find(self, key: str) -> Path | None:
        """Return a local folder with the artefact's files, or None if there is no such artefact.

        Raise Damaged if the files do not match their checksums.
        """

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """List the artefacts and groups directly under `prefix`, ignoring hidden files."""

    @abstractmethod
    def size(self, key: str) -> int:
        """Return the bytes stored under `key`, tolerating concurrent writes and deletions."""

    @abstractmethod
    def publish(self, key: str, write: Writer) -> bool:
        """Have `write` fill a temporary folder, and store that atomically under `key`.

        Return False if another writer published the key first.
        """

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def lease(self) -> AbstractContextManager[Lease]:
        """Return a context manager for a new lease, which is released on exit."""

    @abstractmethod
    def leased_keys(self) -> set[str]:
        """Return the keys in the leases of all live processes."""

    def get(self, key: str) -> Path:
        """Like `find`, but raise FileNotFoundError if the artefact is missing."""
        folder = self.find(key)
        if folder is None:
            raise FileNotFoundError(f"The store at {self.address} has no {key}.")
        return folder

    def has_intact(self, key: str) -> bool:
        """Return whether the artefact exists undamaged.

        A damaged one is logged and removed, so call this only if you can recompute it.
        """
        try:
            folder = self.find(key)
            if folder and (folder / RECORD_FILE).exists():
                read_json(folder / RECORD_FILE)  # old records have no checksum, so parse to verify
        except Damaged as damage:
            log.warning("%s is damaged. It will be made again.", damage.path)
            self.remove(key)
            return False
        return folder is not None

    def ensure(self, key: str, write: Writer) -> None:
        """Publish the artefact unless the store has an intact copy."""
        if not self.has_intact(key):
            self.publish(key, write)

    def record(self, key: str, compute: Callable[[], object]) -> Any:
        """Return the JSON value stored under `key`, computing and storing it if it is missing."""
        if not self.has(key):
            self.publish(key, lambda folder: write_json(folder / RECORD_FILE, compute()))
        return self.read_record(key)

    def read_record(self, key: str) -> Any:
        """Return the JSON value stored under `key`, or None if there is none."""
        folder = self.find(key)
        return read_json(folder / RECORD_FILE) if folder else None

    def _not_a_store_error(self) -> InputError:
        """Return the error for a location that holds other files, which `clean` would delete."""
        return InputError(f"{self.address} is in use, and is not a store. Choose an empty place.")
