"""Writing results among the user's files: atomically, and never over a file that they edited.

To detect edits, a file whose format has comments ends in its own checksum. Any other file's
checksum is in a hidden manifest in its folder.
"""

import errno
import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from trainers.errors import InputError
from trainers.files import file_sha256, flush_to_disk

MANIFEST_NAME = ".curriculum-search"
"""The manifest: the checksum and name of each file that we wrote in a folder, as from sha256sum."""
YAML_COMMENT = "# {}\n"
LATEX_COMMENT = "% {}\n"
HTML_COMMENT = "<!-- {} -->\n"


def encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def real_path(path: Path) -> Path:
    """Resolve symlinks. Unlike `Path.resolve`, leave a symlink loop for the write to report."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe, a device or an open descriptor, to write in place."""
    is_special = path.exists() and not (path.is_file() or path.is_dir())
    return is_special or _file_descriptor(path) is not None


def write_file(path: Path, content: bytes) -> None:
    """Write a file atomically, through any symlink, or write to a stream in place."""
    try:
        if is_stream(path):
            _write_stream(path, content)
        else:
            _replace_atomically(real_path(path), content)
    except OSError as error:  # it would name the temporary file, or no file at all
        raise OSError(error.errno, error.strerror, str(path)) from None


def _file_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout refers to, if any."""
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
    descriptor = _file_descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:  # noqa: PTH123
        stream.write(content)


def _replace_atomically(path: Path, content: bytes) -> None:
    """Write a temporary file with the permissions of `path`, and rename it over `path`."""
    if path.exists() and not os.access(path, os.W_OK):  # a rename would ignore this
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        temp_path.write_bytes(content)
        if path.is_file():
            shutil.copymode(path, temp_path)
        flush_to_disk(temp_path)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)


@dataclass(frozen=True)
class OutputFile:
    """A file to write with a checksum, so that a later write can tell if the user edited it."""

    path: Path
    content: bytes
    comment_format: str | None = None
    """The format string of a comment line, or None if the file cannot hold comments."""

    @property
    def is_safe_to_write(self) -> bool:
        """Whether `path` is a stream, missing, empty, up to date, or unedited since we wrote it."""
        path = real_path(self.path)
        if is_stream(self.path) or not path.exists():
            return True
        if path.is_dir():
            return False
        if not path.stat().st_size or file_sha256(path) == _sha256(self._body):
            return True
        if self.comment_format:
            existing = path.read_bytes()
            return _without_checksum(existing, self.comment_format) != existing
        return (file_sha256(path), path.name) in _read_manifest(path.parent)

    def write(self) -> None:
        """Write the file, with its checksum in a last comment line or in the manifest."""
        if self.comment_format:
            write_file(self.path, self._body + _checksum_line(self._body, self.comment_format))
            return
        if not is_stream(self.path):
            _add_to_manifest(real_path(self.path), self.content)
        write_file(self.path, self.content)

    @property
    def _body(self) -> bytes:
        """The content without any checksum line. A file from a cluster's head already has one."""
        return (
            _without_checksum(self.content, self.comment_format)
            if self.comment_format
            else self.content
        )


def save_outputs(outputs: Sequence[OutputFile]) -> None:
    """Write all the files, or none of them if any would overwrite the user's work."""
    check_output_paths([output.path for output in outputs])
    for output in outputs:
        with write_error_context(output.path):
            if not output.is_safe_to_write:
                raise InputError(
                    f"{output.path} exists, and may hold your own work: it is not as this command "
                    "left it. Move it away, or choose another name."
                )
    for output in outputs:
        with write_error_context(output.path):
            output.write()


def check_output_paths(files: Iterable[Path], folders: Iterable[Path] = ()) -> None:
    """Raise InputError if a file is a folder or is named twice, or if a folder is a file."""
    files = [path for path in files if not is_stream(path)]
    required_folders: dict[Path, Path] = {}  # each maps to an output that needs it
    for path in folders:
        required_folders |= dict.fromkeys([real_path(path), *real_path(path).parents], path)
    for path in files:
        required_folders |= dict.fromkeys(real_path(path).parents, path)
    for folder, path in required_folders.items():
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{path} cannot be written: {folder} is a file, not a folder.")
    used_paths = set(required_folders)
    for path in files:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a file's name.")
        if real_path(path) in used_paths or path.name == MANIFEST_NAME:
            raise InputError(f"Two outputs would be written to {path}. Give each its own name.")
        used_paths.add(real_path(path))


@contextmanager
def write_error_context(path: Path) -> Iterator[None]:
    """Turn an OSError that is caused by a bad `path` into an InputError."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):  # no fault of the path's
            raise
        problem = f"{path} cannot be written: {error.strerror}"
        raise InputError(f"{problem}. Choose another place.") from None


def parse_manifest(manifest: bytes) -> list[tuple[str, str]]:
    """Return the (checksum, file name) entries of a manifest."""
    lines = (os.fsdecode(line).partition("  ") for line in manifest.splitlines())
    return [(digest, name) for digest, _, name in lines if name]


def _read_manifest(folder: Path) -> list[tuple[str, str]]:
    path = folder / MANIFEST_NAME
    return parse_manifest(path.read_bytes()) if path.exists() else []


def _add_to_manifest(path: Path, content: bytes) -> None:
    """Record the checksum of `content`, which is about to be written to `path`.

    The entry of the file now at `path` is kept, so that it is still recognised if the write fails.
    Entries of deleted files are dropped.
    """
    current_entries = [(file_sha256(path), path.name)] if path.exists() else []
    entries = [
        (digest, name)
        for digest, name in _read_manifest(path.parent)
        if (path.parent / name).exists()
    ]
    entries = [entry for entry in entries if entry[1] != path.name or entry in current_entries]
    lines = (f"{digest}  {name}\n" for digest, name in [*entries, (_sha256(content), path.name)])
    write_file(path.parent / MANIFEST_NAME, os.fsencode("".join(dict.fromkeys(lines))))


def _checksum_line(body: bytes, comment_format: str) -> bytes:
    notice = f"Once edited, this file is not overwritten. Checksum: {_sha256(body)[:16]}"
    return comment_format.format(notice).encode()


def _without_checksum(content: bytes, comment_format: str) -> bytes:
    """Strip the last line if it is the correct checksum of the rest, and otherwise nothing."""
    body = content[: -len(_checksum_line(b"", comment_format))]
    return body if content == body + _checksum_line(body, comment_format) else content


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
