"""What a store can do, wherever it is kept."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from trainers.errors import Damaged, InputError
from trainers.files import read_json, write_json

STORE_VERSION = 1
MARKER, RECORD = "store.json", "record.json"

Writer = Callable[[Path], object]
"""Fills an empty folder with an artefact's files."""

log = logging.getLogger(__name__)


class Lease(ABC):
    """The keys that a living process needs, so that nobody cleans them away or makes them twice."""

    @abstractmethod
    def hold(self, key: str) -> None: ...

    @abstractmethod
    def keys_leased_by_others(self) -> set[str]: ...

    def claim(self, key: str) -> bool:
        """Hold `key`, and say whether no other living process does."""
        self.hold(key)
        return key not in self.keys_leased_by_others()


class Store(ABC):
    """Artefacts are addressed by keys such as `models/3fa1…`. Nothing is created until one is."""

    address: str

    @abstractmethod
    def check(self) -> None:
        """Raise InputError unless this is a store that we can read, or an empty place for one."""

    @abstractmethod
    def has(self, key: str) -> bool: ...

    @abstractmethod
    def find(self, key: str) -> Path | None:
        """The artefact's files, on this machine. Raises Damaged if they are not as written."""

    @abstractmethod
    def names(self, prefix: str) -> list[str]:
        """The artefacts and groups directly under `prefix`, without a file manager's litter."""

    @abstractmethod
    def size(self, key: str) -> int:
        """The bytes under `key`. Other processes may be adding and removing them meanwhile."""

    @abstractmethod
    def publish(self, key: str, write: Writer) -> bool:
        """Have `write` fill a folder aside, then give it its name. False if another came first."""

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def lease(self) -> AbstractContextManager[Lease]: ...

    @abstractmethod
    def leased_keys(self) -> set[str]:
        """The keys in the leases of living processes."""

    def get(self, key: str) -> Path:
        if folder := self.find(key):
            return folder
        raise FileNotFoundError(f"The store at {self.address} has no {key}.")

    def has_intact(self, key: str) -> bool:
        """For whoever can make the artefact again: a damaged one is named and removed."""
        try:
            folder = self.find(key)
            if folder and (folder / RECORD).exists():
                read_json(folder / RECORD)  # an old one has no checksum
        except Damaged as damage:
            log.warning("%s is damaged. It will be made again.", damage.path)
            self.remove(key)
            return False
        return folder is not None

    def ensure(self, key: str, write: Writer) -> None:
        if not self.has_intact(key):
            self.publish(key, write)

    def record(self, key: str, compute: Callable[[], object]) -> Any:
        """An artefact that is one JSON value, computed unless the store has it."""
        if not self.has(key):
            self.publish(key, lambda folder: write_json(folder / RECORD, compute()))
        return self.read_record(key)

    def read_record(self, key: str) -> Any:
        folder = self.find(key)
        return read_json(folder / RECORD) if folder else None

    def _not_a_store(self) -> InputError:
        """A place in use is refused, since `clean` would delete what is there."""
        return InputError(f"{self.address} is in use, and is not a store. Choose an empty place.")
