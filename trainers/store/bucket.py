"""A store in an S3 bucket. An artefact is one zip file, so it appears whole or not at all."""

import io
import json
import math
import os
import tempfile
import threading
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from trainers.errors import Damaged, InputError
from trainers.files import cache_folder, check_version, content_hash
from trainers.store.base import MARKER, RECORD, STORE_VERSION, Lease, Store, Writer
from trainers.store.folder import FolderStore
from trainers.store.s3 import S3Client

DAY = 86_400
CACHED_SECONDS = dict.fromkeys(("datasets", "features", "distilled"), 30 * DAY) | {"drafts": DAY}
"""How long a machine keeps its copy after the last use."""
OTHERS_CACHED_SECONDS = 600
BEAT_SECONDS = 4
PAUSE_SECONDS = 1
"""The least time between two writes of one object that R2 and GCS allow."""
SILENCE_SECONDS = 20
"""A lease that stays the same while we watch it for this long is a dead process's."""
STALE_SECONDS = 120
"""A reader that cannot wait and watch takes a lease of this age for a dead process's."""


class BucketStore(Store):
    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/")
        self._objects = S3Client.at(self.address)
        self._copies = FolderStore(cache_folder() / "fetched")
        self._marked = False

    def check(self) -> None:
        objects, marker = self._objects.without_retries, io.BytesIO()
        try:
            used = objects.list("")
            self._marked = objects.get(MARKER, marker)
        except OSError as error:
            raise InputError(
                f"{error} Check that the bucket exists, and your AWS credentials and endpoint."
            ) from None
        if self._marked:
            version = None
            with suppress(ValueError, AttributeError):
                version = json.loads(marker.getvalue()).get("version")
            check_version(f"{self.address}/{MARKER}", version, STORE_VERSION)
        elif any(entry.name for entry in used):
            raise self._not_a_store()

    def has(self, key: str) -> bool:
        return self._objects.tag(f"{key}.zip") is not None

    def find(self, key: str) -> Path | None:
        if (tag := self._objects.tag(f"{key}.zip")) is None:
            return None
        kind = key.partition("/")[0]
        copy = f"{kind}/{content_hash(key, tag)}"
        # Under a lock, so that the workers of one machine fetch a corpus once between them.
        with FileLock(self._copies.folder("locks") / kind):
            self._drop_old_copies(kind)
            try:
                self._copies.ensure(copy, lambda folder: self._fetch(key, folder))
            except FileNotFoundError:
                return None
            os.utime(folder := self._copies.get(copy))
        return folder

    def read_record(self, key: str) -> Any:
        if not self._objects.get(f"{key}.zip", content := io.BytesIO()):
            return None
        try:
            return json.loads(zipfile.ZipFile(content).read(RECORD))
        except (zipfile.BadZipFile, KeyError, ValueError):
            raise Damaged(f"{self.address}/{key}.zip") from None

    def names(self, prefix: str) -> list[str]:
        entries = self._objects.list(f"{prefix}/" if prefix else "")
        names = {PurePosixPath(entry.name).name.removesuffix(".zip") for entry in entries}
        return sorted(name for name in names if not name.startswith("."))

    def size(self, key: str) -> int:
        entries = self._objects.list(key, deep=True)
        return sum(e.size for e in entries if e.name.startswith((f"{key}/", f"{key}.zip")))

    def publish(self, key: str, write: Writer) -> bool:
        with self._copies.aside() as draft, tempfile.TemporaryFile(dir=draft.parent) as packed:
            draft.mkdir()
            write(draft)
            with zipfile.ZipFile(packed, "w") as archive:
                for path in draft.iterdir():
                    archive.write(path, path.name)
            self._mark()
            return self._objects.put(f"{key}.zip", packed, only_if_new=True)

    def remove(self, key: str) -> None:
        self._objects.delete(f"{key}.zip")

    def lease(self) -> AbstractContextManager[Lease]:
        """Every run that writes takes one, so this is where the service is put to the test."""
        self._mark()
        if self._put_marker():
            raise InputError(
                f"The service of {self.address} ignores If-None-Match, so two workers could "
                "overwrite each other. Use one that honours it, or a shared folder."
            )
        return _renewed_lease(self._objects)

    def leased_keys(self) -> set[str]:
        return _held_keys(self._objects)

    def _mark(self) -> None:
        if not self._marked:
            self._put_marker()
            self._marked = True

    def _put_marker(self) -> bool:
        marker = io.BytesIO(json.dumps({"version": STORE_VERSION}).encode())
        return self._objects.put(MARKER, marker, only_if_new=True)

    def _fetch(self, key: str, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=folder.parent) as packed:
            if self._objects.get(f"{key}.zip", packed):
                try:
                    return zipfile.ZipFile(packed).extractall(folder)
                except (zipfile.BadZipFile, EOFError):
                    raise Damaged(f"{self.address}/{key}.zip") from None
        raise FileNotFoundError(key)

    def _drop_old_copies(self, kind: str) -> None:
        for folder in (kind, "drafts"):
            oldest = time.time() - CACHED_SECONDS.get(folder, OTHERS_CACHED_SECONDS)
            for name in self._copies.names(folder):
                with suppress(FileNotFoundError):
                    if (self._copies.root / folder / name).stat().st_mtime < oldest:
                        self._copies.remove(f"{folder}/{name}")


class BucketLease(Lease):
    """An object that lists the keys. S3 has no locks, so a living process keeps rewriting it."""

    def __init__(self, objects: S3Client) -> None:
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

    def keys_leased_by_others(self) -> set[str]:
        return _held_keys(self._objects, besides=self.name)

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

    def beat(self, objects: S3Client) -> None:
        with self._writing:
            time.sleep(max(self._written_at + PAUSE_SECONDS - time.monotonic(), 0))
            held = self._held
            content = "\n".join([uuid.uuid4().hex, *held])
            objects.put(self.name, io.BytesIO(content.encode()), only_if_new=False)
            self._written, self._written_at = held, time.monotonic()


@contextmanager
def _renewed_lease(objects: S3Client) -> Iterator[Lease]:
    own, ended = BucketLease(objects), threading.Event()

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


def _held_keys(objects: S3Client, besides: str = "") -> set[str]:
    fresh = [entry.name for entry in objects.list("leases/") if entry.age < STALE_SECONDS]
    return {key for name in fresh if name != besides for key in _keys(objects, name)}


def _keys(objects: S3Client, name: str) -> list[str]:
    objects.get(name, content := io.BytesIO())
    return content.getvalue().decode().split()[1:]
