"""Hashing, atomic writes, and the versioned JSON files that describe stores, studies and models."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainers.errors import Damaged, InputError

UNRECOGNISED_FILE_REMEDY = "Restore it from a copy or, if it is another program's, check the path."
ALLOWED_OUTPUT_ENTRIES = ("store", "mlflow.db", "mlflow-artifacts")
"""The entries that an output folder may contain and still count as unused."""


def content_hash(*parts: object) -> str:
    """Return a hash of JSON-serialisable values: the first 24 hex digits of their SHA-256."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_bounded(path: Path, max_bytes: int, limit_text: str) -> bytes:
    """Return a small file's content, or raise InputError. `limit_text` is `max_bytes` in words."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(content) > max_bytes:
        raise InputError(f"{path} is over the limit of {limit_text}. Is it the right file?")
    return content


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise Damaged(path) from None


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=1).encode())


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that neither a reader nor a power cut sees a part of it."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_bytes(content)
    flush_to_disk(temporary)
    temporary.replace(path)


def flush_to_disk(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def estale_as_not_found() -> Iterator[None]:
    """Raise FileNotFoundError for NFS's ESTALE, from a file that another machine has deleted."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "curriculum-search")


def check_version(path: Path | str, version: object, max_version: int) -> None:
    """Raise InputError unless a file's format version is an integer from 1 to `max_version`."""
    if not isinstance(version, int) or version < 1:
        raise Damaged(path, UNRECOGNISED_FILE_REMEDY)
    if version > max_version:
        raise InputError(
            f"{path} has format version {version}, and this release reads version {max_version}. "
            "Upgrade curriculum-search."
        )


def read_versioned(path: Path, max_version: int) -> dict[str, Any]:
    """Return the JSON object in a file, after checking that its `version` can be read."""
    try:
        content = dict(read_json(path))
    except (Damaged, ValueError, TypeError):
        raise Damaged(path, UNRECOGNISED_FILE_REMEDY) from None
    check_version(path, content.get("version"), max_version)
    return content


def require_unused_folder(out: Path, store: str | None = None) -> None:
    """Raise InputError if `out` holds anything but the artefact store, MLflow and hidden files."""
    store_path = Path(store or out / "store").resolve()
    unexpected = (
        path
        for path in out.resolve().glob("[!.]*")
        if path.name not in ALLOWED_OUTPUT_ENTRIES
        and not store_path.is_relative_to(path)
        and path.parent != store_path
    )
    if out.is_file() or any(unexpected):
        raise InputError(f"{out} is already in use. Choose a new or empty folder as --out.")
