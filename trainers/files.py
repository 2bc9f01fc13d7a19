"""Names, digests, and the small JSON files that say what a folder is."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainers.errors import Damaged, InputError

FOREIGN = "Restore it from a copy or, if it is another program's, check the path."
BEGUN_WITH = ("store", "mlflow.db", "mlflow-artifacts")
"""What an output folder may have before its description is written."""


def content_hash(*parts: object) -> str:
    """A name for whatever these JSON values determine."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_bounded(path: Path, most_bytes: int, limit: str) -> bytes:
    """A file that people write by hand. `limit` is `most_bytes` in words."""
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    if len(content) > most_bytes:
        raise InputError(f"{path} is over the limit of {limit}. Is it the right file?")
    return content


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise Damaged(path) from None


def write_json(path: Path, value: object) -> None:
    """Replace `path` in one move, so that neither a reader nor a power cut sees half of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(json.dumps(value, indent=1), encoding="utf-8")
    flush_to_disk(draft)
    draft.replace(path)


def flush_to_disk(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def estale_as_not_found() -> Iterator[None]:
    """On NFS, a file that another machine deletes in mid-read has an error of its own."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "curriculum-search")


def check_version(path: Path | str, found: object, known: int) -> None:
    """Every version up to `known` can be read."""
    if not isinstance(found, int) or found < 1:
        raise Damaged(path, FOREIGN)
    if found > known:
        raise InputError(
            f"{path} has format version {found}, and this release reads version {known}. "
            "Upgrade curriculum-search."
        )


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """The file that says what a store, a study or a model folder is."""
    try:
        content = dict(read_json(path))
    except (Damaged, ValueError, TypeError):
        raise Damaged(path, FOREIGN) from None
    check_version(path, content.get("version"), version)
    return content


def require_unused_folder(out: Path, store: str | None = None) -> None:
    """An output folder may hold its store and MLflow, and nothing that we could overwrite."""
    own = Path(store or out / "store").resolve()
    others = (
        path
        for path in out.resolve().glob("[!.]*")
        if path.name not in BEGUN_WITH and not own.is_relative_to(path) and path.parent != own
    )
    if out.is_file() or any(others):
        raise InputError(f"{out} is already in use. Choose a new or empty folder as --out.")
