"""A store in a folder, on one machine's disk or on a shared one."""

import fcntl
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from trainers.errors import Damaged
from trainers.files import (
    estale_as_not_found,
    file_sha256,
    flush_to_disk,
    read_json,
    read_versioned,
    write_json,
)
from trainers.store.base import MARKER, STORE_VERSION, Lease, Store, Writer

CHECKSUMS = "checksums.json"
FORMAT_1_STATE = "state.json"
"""Older weights have their digests in here. Other old artefacts have none, and are accepted."""


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.address = str(self.root)

    def check(self) -> None:
        used = self.root.is_file() or any(self.root.glob("[!.]*"))
        if (self.root / MARKER).exists():
            read_versioned(self.root / MARKER, STORE_VERSION)
        elif used:
            raise self._not_a_store()

    def folder(self, kind: str) -> Path:
        """One of the store's top folders, made along with the store if need be."""
        if not (self.root / MARKER).exists():
            self.root.mkdir(parents=True, exist_ok=True)
            write_json(self.root / MARKER, {"version": STORE_VERSION})
        (self.root / kind).mkdir(exist_ok=True)
        return self.root / kind

    def has(self, key: str) -> bool:
        return (self.root / key).is_dir() or self._looked_up_afresh(key).is_dir()

    def find(self, key: str) -> Path | None:
        if not self.has(key):
            return None
        try:
            with estale_as_not_found():
                verify(self.root / key)
        except (FileNotFoundError, NotADirectoryError, Damaged):
            if self.has(key):
                raise
            return None  # it was being cleaned away
        return self.root / key

    def names(self, prefix: str) -> list[str]:
        found = (self.root / prefix).glob("[!.]*") if self.has(prefix) else ()
        return sorted(path.name for path in found if path.is_dir())

    def size(self, key: str) -> int:
        total = 0
        for folder, _, files in os.walk(self.root / key):
            with suppress(FileNotFoundError):
                total += sum(Path(folder, file).stat().st_size for file in files)
        return total

    def publish(self, key: str, write: Writer) -> bool:
        destination = self.root / key
        with self.aside() as draft:
            draft.mkdir()
            write(draft)
            seal(draft)
            flush_to_disk(*draft.iterdir(), draft)
            destination.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.rename(destination)
            except OSError:
                if not destination.is_dir():
                    raise
                return False
        flush_to_disk(destination.parent)
        return True

    def remove(self, key: str) -> None:
        """Take the name away first, so that a half-deleted artefact is never seen."""
        with self.aside() as grave, suppress(FileNotFoundError):
            (self.root / key).rename(grave)

    @contextmanager
    def aside(self) -> Iterator[Path]:
        """A free path on the store's disk. What is left there is deleted."""
        with tempfile.TemporaryDirectory(dir=self.folder("drafts")) as folder:
            yield Path(folder, "artefact")

    @contextmanager
    def lease(self) -> Iterator[Lease]:
        path = self.folder("leases") / uuid.uuid4().hex
        with path.open("wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                own = LockedFile(path, file.fileno())
                own.hold("drafts")
                yield own
            finally:
                path.unlink(missing_ok=True)

    def leased_keys(self) -> set[str]:
        return {key for path in self.root.glob("leases/*") for key in _keys_if_locked(path)}

    def _looked_up_afresh(self, key: str) -> Path:
        """NFS remembers for up to a minute that a name is not there. Opening its folder makes the
        client ask the server again."""
        with suppress(FileNotFoundError, NotADirectoryError), estale_as_not_found():
            for folder in reversed(Path(key).parents):
                os.close(os.open(self.root / folder, os.O_RDONLY | os.O_DIRECTORY))
        return self.root / key


class LockedFile(Lease):
    """A file of keys. Its lock ends with its process, however that ends."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._held: set[str] = set()

    def hold(self, key: str) -> None:
        if key not in self._held:
            os.write(self._descriptor, f"{key}\n".encode())
            os.fsync(self._descriptor)  # or on NFS, other machines would not see it yet
            self._held.add(key)

    def keys_leased_by_others(self) -> set[str]:
        others = (path for path in self._path.parent.iterdir() if path != self._path)
        return {key for path in others for key in _keys_if_locked(path)}


def _keys_if_locked(path: Path) -> list[str]:
    with suppress(FileNotFoundError), estale_as_not_found(), path.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().split()
    return []


def seal(folder: Path) -> None:
    """Record the checksums of an artefact's files. A copy keeps those that it came with."""
    if not (folder / CHECKSUMS).exists():
        write_json(folder / CHECKSUMS, {path.name: file_sha256(path) for path in folder.iterdir()})


def verify(folder: Path) -> None:
    """Raise Damaged if a checksum differs. A process reads each file once, unless it changes."""
    stamps = ((path.name, path.stat()) for path in sorted(folder.iterdir()))
    _verify(folder, tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in stamps))


@lru_cache(maxsize=4096)
def _verify(folder: Path, stamps: object) -> None:
    for name, digest in _recorded(folder).items():
        if not (folder / name).is_file() or file_sha256(folder / name) != digest:
            raise Damaged(folder / name)


def _recorded(folder: Path) -> dict[str, str]:
    path = folder / CHECKSUMS
    try:
        if path.exists():
            return dict(read_json(path))
        path = folder / FORMAT_1_STATE
        if path.exists() or any(folder.glob("weights.*")):
            return dict(read_json(path)["digests"])
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise Damaged(path) from None
    if not any(folder.iterdir()):
        raise Damaged(folder)
    return {}
