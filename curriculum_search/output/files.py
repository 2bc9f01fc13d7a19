"""Writing a file where the user asks: whole, or not at all."""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path

from trainers.files import flush_to_disk


def as_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for the write to report."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor, which is written to, never replaced."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _descriptor(path) is not None


def write_file(path: Path, content: bytes) -> None:
    """A failure leaves the old file, or none. A link stays a link."""
    try:
        if is_stream(path):
            _write_stream(path, content)
        else:
            _replace(real_path(path), content)
    except OSError as error:  # which would name the draft, or no file at all
        raise OSError(error.errno, error.strerror, str(path)) from None


def _descriptor(path: Path) -> int | None:
    """The open file that a path such as /dev/stdout stands for."""
    while path.exists():
        if real_path(path.parent) == real_path(Path("/dev/fd")):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _write_stream(path: Path, content: bytes) -> None:
    sys.stdout.flush()
    # Opened again by name, the file of `> out.txt` would be written from its start twice.
    descriptor = _descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:  # noqa: PTH123
        stream.write(content)


def _replace(path: Path, content: bytes) -> None:
    if path.exists() and not os.access(path, os.W_OK):  # which a rename would not heed
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        if path.is_file():
            shutil.copymode(path, draft)
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
