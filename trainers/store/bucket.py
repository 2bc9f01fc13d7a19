"""An artefact store in an S3 bucket. Each artefact is one zip file, so publishing is atomic."""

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
from trainers.store.base import MARKER_FILE, RECORD_FILE, STORE_VERSION, Lease, Store, Writer
from trainers.store.folder import FolderStore
from trainers.store.s3 import S3Client

DAY_SECONDS = 86_400
CACHE_TTL_SECONDS = dict.fromkeys(("datasets", "features", "distilled"), 30 * DAY_SECONDS) | {
    "drafts": DAY_SECONDS
}
"""The time for which a machine caches each kind of artefact after its last use."""
DEFAULT_CACHE_TTL_SECONDS = 600
RENEWAL_INTERVAL_SECONDS = 4
MIN_WRITE_INTERVAL_SECONDS = 1
"""The shortest time between two writes of one object that R2 and GCS allow."""
LEASE_WATCH_SECONDS = 20
"""A lease that is not renewed while `claim` watches it for this long belongs to a dead process."""
LEASE_EXPIRY_SECONDS = 120
"""The age at which a reader that cannot wait treats a lease's process as dead."""


class BucketStore(Store):
    """A store in S3, with a cache of the downloaded artefacts on each machine."""

    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/")
        self._s3 = S3Client.from_url(self.address)
        self._cache = FolderStore(cache_folder() / "fetched")
        self._has_marker = False

    def check(self) -> None:
        s3 = self._s3.without_retries
        marker = io.BytesIO()
        try:
            entries = s3.list("")
            self._has_marker = s3.get(MARKER_FILE, marker)
        except OSError as error:
            raise InputError(
                f"{error} Check that the bucket exists, and your AWS credentials and endpoint."
            ) from None
        if self._has_marker:
            version = None
            with suppress(ValueError, AttributeError):
                version = json.loads(marker.getvalue()).get("version")
            check_version(f"{self.address}/{MARKER_FILE}", version, STORE_VERSION)
        elif any(entry.name for entry in entries):
            raise self._not_a_store_error()

    def has(self, key: str) -> bool:
        return self._s3.etag(f"{key}.zip") is not None

    def find(self, key: str) -> Path | None:
        etag = self._s3.etag(f"{key}.zip")
        if etag is None:
            return None
        kind = key.partition("/")[0]
        cache_key = f"{kind}/{content_hash(key, etag)}"
        # Under a lock, so that the workers of one machine fetch a corpus once between them.
        with FileLock(self._cache.folder("locks") / kind):
            self._evict_expired(kind)
            try:
                self._cache.ensure(cache_key, lambda folder: self._download(key, folder))
            except FileNotFoundError:
                return None
            folder = self._cache.get(cache_key)
            os.utime(folder)  # restarts its time to live
        return folder

    def read_record(self, key: str) -> Any:
        content = io.BytesIO()
        if not self._s3.get(f"{key}.zip", content):
            return None
        try:
            return json.loads(zipfile.ZipFile(content).read(RECORD_FILE))
        except (zipfile.BadZipFile, KeyError, ValueError):
            raise Damaged(f"{self.address}/{key}.zip") from None

    def names(self, prefix: str) -> list[str]:
        entries = self._s3.list(f"{prefix}/" if prefix else "")
        names = {PurePosixPath(entry.name).name.removesuffix(".zip") for entry in entries}
        return sorted(name for name in names if not name.startswith("."))

    def size(self, key: str) -> int:
        entries = self._s3.list(key, recursive=True)
        return sum(
            entry.size for entry in entries if entry.name.startswith((f"{key}/", f"{key}.zip"))
        )

    def publish(self, key: str, write: Writer) -> bool:
        with (
            self._cache.temporary_path() as draft,
            tempfile.TemporaryFile(dir=draft.parent) as zip_file,
        ):
            draft.mkdir()
            write(draft)
            with zipfile.ZipFile(zip_file, "w") as archive:
                for path in draft.iterdir():
                    archive.write(path, path.name)
            self._ensure_marker()
            return self._s3.put(f"{key}.zip", zip_file, only_if_new=True)

    def remove(self, key: str) -> None:
        self._s3.delete(f"{key}.zip")

    def lease(self) -> AbstractContextManager[Lease]:
        """Return a new lease, after checking that the service honours conditional writes.

        The check is here because every run that writes takes a lease.
        """
        self._ensure_marker()
        if self._put_marker():
            raise InputError(
                f"The service of {self.address} ignores If-None-Match, so two workers could "
                "overwrite each other. Use one that honours it, or a shared folder."
            )
        return _renewed_lease(self._s3)

    def leased_keys(self) -> set[str]:
        return _leased_keys(self._s3)

    def _ensure_marker(self) -> None:
        if not self._has_marker:
            self._put_marker()
            self._has_marker = True

    def _put_marker(self) -> bool:
        """Write the file that marks the prefix as a store. Return False if it already exists."""
        marker = io.BytesIO(json.dumps({"version": STORE_VERSION}).encode())
        return self._s3.put(MARKER_FILE, marker, only_if_new=True)

    def _download(self, key: str, folder: Path) -> None:
        """Download an artefact's zip file and extract it into `folder`."""
        with tempfile.TemporaryFile(dir=folder.parent) as zip_file:
            if not self._s3.get(f"{key}.zip", zip_file):
                raise FileNotFoundError(key)
            try:
                zipfile.ZipFile(zip_file).extractall(folder)
            except (zipfile.BadZipFile, EOFError):
                raise Damaged(f"{self.address}/{key}.zip") from None

    def _evict_expired(self, kind: str) -> None:
        """Delete the expired cache entries of one kind, such as `models`, and expired drafts."""
        for folder in (kind, "drafts"):
            cutoff = time.time() - CACHE_TTL_SECONDS.get(folder, DEFAULT_CACHE_TTL_SECONDS)
            for name in self._cache.names(folder):
                with suppress(FileNotFoundError):
                    if (self._cache.root / folder / name).stat().st_mtime < cutoff:
                        self._cache.remove(f"{folder}/{name}")


class BucketLease(Lease):
    """A lease kept as an S3 object of keys. S3 has no locks, so its process keeps rewriting it."""

    def __init__(self, s3: S3Client) -> None:
        self.name = f"leases/{uuid.uuid4().hex}"
        self._s3 = s3
        self._keys: frozenset[str] = frozenset()
        self._written_keys = self._keys
        self._written_at = -math.inf
        self._write_lock = threading.Lock()

    @property
    def needs_renewal(self) -> bool:
        return (
            self._keys != self._written_keys
            or time.monotonic() - self._written_at > RENEWAL_INTERVAL_SECONDS
        )

    def hold(self, key: str) -> None:
        """Add `key` to this lease. Other processes see it at the next renewal, within seconds."""
        self._keys |= {key}

    def keys_leased_by_others(self) -> set[str]:
        return _leased_keys(self._s3, excluded_lease=self.name)

    def claim(self, key: str) -> bool:
        """Add `key` to this lease, and return whether no other live lease has it.

        Rival leases are watched for renewals, and deleted if those stop. Even expired ones are
        watched, since their owners may have been waiting for the store to answer.
        """
        self.hold(key)
        self.renew(self._s3)
        s3 = self._s3
        other_leases = [entry.name for entry in s3.list("leases/") if entry.name != self.name]
        rivals = [name for name in other_leases if key in _read_lease(s3, name)]
        if _any_is_live(s3, rivals):
            return False
        for name in rivals:
            s3.delete(name)
        return True

    def renew(self, s3: S3Client) -> None:
        """Rewrite the lease's object. Its first line is random, so that its ETag changes."""
        with self._write_lock:
            time.sleep(max(self._written_at + MIN_WRITE_INTERVAL_SECONDS - time.monotonic(), 0))
            keys = self._keys
            content = "\n".join([uuid.uuid4().hex, *keys])
            s3.put(self.name, io.BytesIO(content.encode()), only_if_new=False)
            self._written_keys = keys
            self._written_at = time.monotonic()


@contextmanager
def _renewed_lease(s3: S3Client) -> Iterator[Lease]:
    """Yield a lease that a background thread keeps renewing, and deletes on exit."""
    lease = BucketLease(s3)
    released = threading.Event()

    def keep_alive() -> None:
        while not released.wait(MIN_WRITE_INTERVAL_SECONDS):
            if lease.needs_renewal:
                with suppress(OSError):
                    lease.renew(s3.without_retries)
        with suppress(OSError):
            s3.without_retries.delete(lease.name)

    thread = threading.Thread(target=keep_alive, daemon=True)
    thread.start()
    try:
        yield lease
    finally:
        released.set()
        thread.join(timeout=3)  # a store that hangs must not hold up Ctrl-C


def _any_is_live(s3: S3Client, leases: list[str]) -> bool:
    """Return whether one of the leases is renewed, and is renewed again after a pause.

    Once is no proof: a store that has hung carries out its backlog of writes when it recovers,
    even if their sender has died.
    """
    if not _wait_for_renewal(s3, leases):
        return False
    time.sleep(RENEWAL_INTERVAL_SECONDS)
    return _wait_for_renewal(s3, leases)


def _wait_for_renewal(s3: S3Client, leases: list[str]) -> bool:
    """Return True once one of the leases is renewed, or False if all are released or idle."""
    deadline = time.monotonic() + LEASE_WATCH_SECONDS
    etags = {name: s3.etag(name) for name in leases}
    while any(etags.values()) and time.monotonic() < deadline:
        time.sleep(1)
        previous_etags = etags
        etags = {name: s3.etag(name) for name in leases}
        if any(etags[name] not in (previous_etags[name], None) for name in leases):
            return True
    return False


def _leased_keys(s3: S3Client, excluded_lease: str = "") -> set[str]:
    """Return the keys in all unexpired leases, except the one named `excluded_lease`."""
    live_leases = [
        entry.name for entry in s3.list("leases/") if entry.age_seconds < LEASE_EXPIRY_SECONDS
    ]
    return {key for name in live_leases if name != excluded_lease for key in _read_lease(s3, name)}


def _read_lease(s3: S3Client, name: str) -> list[str]:
    """Return the keys that a lease's object lists after its random first line."""
    content = io.BytesIO()
    s3.get(name, content)
    return content.getvalue().decode().split()[1:]
