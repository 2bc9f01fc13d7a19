"""An artefact store in a folder, on a local or a shared filesystem."""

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
from trainers.store.base import MARKER_FILE, STORE_VERSION, Lease, Store, Writer

CHECKSUMS_FILE = "checksums.json"
FORMAT_1_STATE_FILE = "state.json"
"""The file with the checksums of format 1 weights. Other old artefacts are accepted unverified."""


class FolderStore(Store):
    """A store with a subfolder of `root` for each artefact, published by an atomic rename."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.address = str(self.root)

    def check(self) -> None:
        is_in_use = self.root.is_file() or any(self.root.glob("[!.]*"))
        if (self.root / MARKER_FILE).exists():
            read_versioned(self.root / MARKER_FILE, STORE_VERSION)
        elif is_in_use:
            raise self._not_a_store_error()

    def folder(self, kind: str) -> Path:
        """Return a top-level folder such as `leases`, creating it and the store if needed."""
        if not (self.root / MARKER_FILE).exists():
            self.root.mkdir(parents=True, exist_ok=True)
            write_json(self.root / MARKER_FILE, {"version": STORE_VERSION})
        (self.root / kind).mkdir(exist_ok=True)
        return self.root / kind

    def has(self, key: str) -> bool:
        return (self.root / key).is_dir() or self._refreshed_path(key).is_dir()

    def find(self, key: str) -> Path | None:
        if not self.has(key):
            return None
        try:
            with estale_as_not_found():
                _verify_checksums(self.root / key)
        except (FileNotFoundError, NotADirectoryError, Damaged):
            if self.has(key):
                raise
            return None  # another process was deleting it
        return self.root / key

    def names(self, prefix: str) -> list[str]:
        children = (self.root / prefix).glob("[!.]*") if self.has(prefix) else ()
        return sorted(path.name for path in children if path.is_dir())

    def size(self, key: str) -> int:
        total = 0
        for folder, _, files in os.walk(self.root / key):
            with suppress(FileNotFoundError):
                total += sum(Path(folder, file).stat().st_size for file in files)
        return total

    def publish(self, key: str, write: Writer) -> bool:
        destination = self.root / key
        with self.temporary_path() as draft:
            draft.mkdir()
            write(draft)
            _write_checksums(draft)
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
        """Rename the artefact before deleting it, so that no reader sees it half deleted."""
        with self.temporary_path() as trash, suppress(FileNotFoundError):
            (self.root / key).rename(trash)

    @contextmanager
    def temporary_path(self) -> Iterator[Path]:
        """Yield an unused path on the store's filesystem, and delete whatever is there on exit."""
        with tempfile.TemporaryDirectory(dir=self.folder("drafts")) as folder:
            yield Path(folder, "artefact")

    @contextmanager
    def lease(self) -> Iterator[Lease]:
        path = self.folder("leases") / uuid.uuid4().hex
        with path.open("wb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                lease = FileLease(path, file.fileno())
                lease.hold("drafts")
                yield lease
            finally:
                path.unlink(missing_ok=True)

    def leased_keys(self) -> set[str]:
        return {key for path in self.root.glob("leases/*") for key in _keys_if_locked(path)}

    def _refreshed_path(self, key: str) -> Path:
        """Return the path of `key`, after refreshing NFS's cache of failed lookups.

        An NFS client remembers for up to a minute that a name is missing. Opening the parent
        folders makes it ask the server again.
        """
        with suppress(FileNotFoundError, NotADirectoryError), estale_as_not_found():
            for folder in reversed(Path(key).parents):
                os.close(os.open(self.root / folder, os.O_RDONLY | os.O_DIRECTORY))
        return self.root / key


class FileLease(Lease):
    """A lease kept as a locked file of keys. The lock ends with the process, even in a crash."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._descriptor = descriptor
        self._keys: set[str] = set()

    def hold(self, key: str) -> None:
        if key not in self._keys:
            os.write(self._descriptor, f"{key}\n".encode())
            os.fsync(self._descriptor)  # or on NFS, other machines would not see it yet
            self._keys.add(key)

    def keys_leased_by_others(self) -> set[str]:
        other_leases = (path for path in self._path.parent.iterdir() if path != self._path)
        return {key for path in other_leases for key in _keys_if_locked(path)}


def _keys_if_locked(path: Path) -> list[str]:
    """Return the keys in a lease file if a live process has it locked, and otherwise none."""
    with suppress(FileNotFoundError), estale_as_not_found(), path.open(encoding="utf-8") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().split()
    return []


def _write_checksums(folder: Path) -> None:
    """Write the checksums of an artefact's files, unless it is a copy that already has them."""
    if not (folder / CHECKSUMS_FILE).exists():
        write_json(
            folder / CHECKSUMS_FILE, {path.name: file_sha256(path) for path in folder.iterdir()}
        )


def _verify_checksums(folder: Path) -> None:
    """Raise Damaged if a checksum differs. A process hashes each file once, unless it changes."""
    file_stats = ((path.name, path.stat()) for path in sorted(folder.iterdir()))
    _verify_checksums_cached(
        folder, tuple((name, stat.st_size, stat.st_mtime_ns) for name, stat in file_stats)
    )


@lru_cache(maxsize=4096)
def _verify_checksums_cached(folder: Path, file_stats: object) -> None:
    """Hash the files and raise Damaged on a mismatch. `file_stats` is only the cache key."""
    for name, digest in _read_checksums(folder).items():
        if not (folder / name).is_file() or file_sha256(folder / name) != digest:
            raise Damaged(folder / name)


def _read_checksums(folder: Path) -> dict[str, str]:
    """Return an artefact's stored SHA-256 by file name. An old artefact may have none."""
    path = folder / CHECKSUMS_FILE
    try:
        if path.exists():
            return dict(read_json(path))
        path = folder / FORMAT_1_STATE_FILE
        if path.exists() or any(folder.glob("weights.*")):
            return dict(read_json(path)["digests"])
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise Damaged(path) from None
    if not any(folder.iterdir()):
        raise Damaged(folder)
    return {}
