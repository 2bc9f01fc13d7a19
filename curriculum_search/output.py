"""Writing results among the user's files: atomically, and never over a file that they edited.

To detect edits, a file that can hold a comment ends in its own checksum. Any other file's checksum
is in its folder's `MANIFEST_NAME`.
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
"""The checksum and the name of each file that we wrote in a folder, as sha256sum gives them."""
YAML_COMMENT, LATEX_COMMENT, HTML_COMMENT = "# {}\n", "% {}\n", "<!-- {} -->\n"
"""How each language writes a comment."""


def encode_lines(lines: Iterable[str]) -> bytes:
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


@dataclass(frozen=True)
class OutputFile:
    path: Path
    content: bytes
    comment: str | None = None
    """How a comment is written in it, if it can hold one."""

    @property
    def is_safe_to_write(self) -> bool:
        """Whether nothing of the user's would be lost."""
        path = real_path(self.path)
        if is_stream(self.path) or not path.exists():
            return True
        if path.is_dir():
            return False
        if not path.stat().st_size or file_sha256(path) == _digest(self._body):
            return True
        if self.comment:
            found = path.read_bytes()
            return _without_checksum(found, self.comment) != found
        return (file_sha256(path), path.name) in _entries(path.parent)

    def write(self) -> None:
        if self.comment:
            write_file(self.path, self._body + _checksum_line(self._body, self.comment))
            return
        if not is_stream(self.path):
            _add_to_listing(real_path(self.path), self.content)
        write_file(self.path, self.content)

    @property
    def _body(self) -> bytes:
        """What comes from a cluster's head has its checksum already."""
        return _without_checksum(self.content, self.comment) if self.comment else self.content


def save_outputs(outputs: Sequence[OutputFile]) -> None:
    """If one of them is refused, none is written."""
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
    """Refuse paths that cannot all be written: a file that is a folder, or is named twice."""
    files = [path for path in files if not is_stream(path)]
    needed: dict[Path, Path] = {}  # each folder that has to be one, and for which path
    for path in folders:
        needed |= dict.fromkeys([real_path(path), *real_path(path).parents], path)
    for path in files:
        needed |= dict.fromkeys(real_path(path).parents, path)
    for folder, path in needed.items():
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{path} cannot be written: {folder} is a file, not a folder.")
    taken = set(needed)
    for path in files:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a file's name.")
        if real_path(path) in taken or path.name == MANIFEST_NAME:
            raise InputError(f"Two outputs would be written to {path}. Give each its own name.")
        taken.add(real_path(path))


@contextmanager
def write_error_context(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):  # no fault of the path's
            raise
        problem = f"{path} cannot be written: {error.strerror}"
        raise InputError(f"{problem}. Choose another place.") from None


def parse_manifest(listing: bytes) -> list[tuple[str, str]]:
    """The checksums and names in a `MANIFEST_NAME`."""
    lines = (os.fsdecode(line).partition("  ") for line in listing.splitlines())
    return [(digest, name) for digest, _, name in lines if name]


def _entries(folder: Path) -> list[tuple[str, str]]:
    return (
        parse_manifest((folder / MANIFEST_NAME).read_bytes())
        if (folder / MANIFEST_NAME).exists()
        else []
    )


def _add_to_listing(path: Path, content: bytes) -> None:
    """The old file's checksum stays too, so that it is still known if the new one fails."""
    old = [(file_sha256(path), path.name)] if path.exists() else []
    entries = [(d, name) for d, name in _entries(path.parent) if (path.parent / name).exists()]
    entries = [entry for entry in entries if entry[1] != path.name or entry in old]
    lines = (f"{digest}  {name}\n" for digest, name in [*entries, (_digest(content), path.name)])
    write_file(path.parent / MANIFEST_NAME, os.fsencode("".join(dict.fromkeys(lines))))


def _checksum_line(body: bytes, comment: str) -> bytes:
    words = f"Once edited, this file is not overwritten. Checksum: {_digest(body)[:16]}"
    return comment.format(words).encode()


def _without_checksum(content: bytes, comment: str) -> bytes:
    """The content as it is, unless it ends in the right checksum."""
    body = content[: -len(_checksum_line(b"", comment))]
    return body if content == body + _checksum_line(body, comment) else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
