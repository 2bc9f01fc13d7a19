"""Saving results among the user's own files, over nothing but what is still as we wrote it.

A file that can hold a comment ends in its own checksum. Any other's is in its folder's `LISTING`.
"""

import errno
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from curriculum_search.output.files import is_stream, real_path, write_file
from trainers.errors import InputError
from trainers.files import digest_of

LISTING = ".curriculum-search"
"""The checksum and the name of each file that we wrote in a folder, as sha256sum gives them."""
YAML, LATEX, HTML = "# {}\n", "% {}\n", "<!-- {} -->\n"
"""How each language writes a comment."""


@dataclass(frozen=True)
class Output:
    path: Path
    content: bytes
    comment: str | None = None
    """How a comment is written in it, if it can hold one."""

    @property
    def may_be_written(self) -> bool:
        """Whether nothing of the user's would be lost."""
        path = real_path(self.path)
        if is_stream(self.path) or not path.exists():
            return True
        if path.is_dir():
            return False
        if not path.stat().st_size or digest_of(path) == _digest(self._body):
            return True
        if self.comment:
            found = path.read_bytes()
            return _without_checksum(found, self.comment) != found
        return (digest_of(path), path.name) in _entries(path.parent)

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


def save(outputs: Sequence[Output]) -> None:
    """If one of them is refused, none is written."""
    require_places([output.path for output in outputs])
    for output in outputs:
        with explained_failure(output.path):
            if not output.may_be_written:
                raise InputError(
                    f"{output.path} exists, and may hold your own work: it is not as this command "
                    "left it. Move it away, or choose another name."
                )
    for output in outputs:
        with explained_failure(output.path):
            output.write()


def require_places(files: Iterable[Path], folders: Iterable[Path] = ()) -> None:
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
        if real_path(path) in taken or path.name == LISTING:
            raise InputError(f"Two outputs would be written to {path}. Give each its own name.")
        taken.add(real_path(path))


@contextmanager
def explained_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EPIPE):  # no fault of the path's
            raise
        problem = f"{path} cannot be written: {error.strerror}"
        raise InputError(f"{problem}. Choose another place.") from None


def listed(listing: bytes) -> list[tuple[str, str]]:
    """The checksums and names in a `LISTING`."""
    lines = (os.fsdecode(line).partition("  ") for line in listing.splitlines())
    return [(digest, name) for digest, _, name in lines if name]


def _entries(folder: Path) -> list[tuple[str, str]]:
    return listed((folder / LISTING).read_bytes()) if (folder / LISTING).exists() else []


def _add_to_listing(path: Path, content: bytes) -> None:
    """The old file's checksum stays too, so that it is still known if the new one fails."""
    old = [(digest_of(path), path.name)] if path.exists() else []
    entries = [(d, name) for d, name in _entries(path.parent) if (path.parent / name).exists()]
    entries = [entry for entry in entries if entry[1] != path.name or entry in old]
    lines = (f"{digest}  {name}\n" for digest, name in [*entries, (_digest(content), path.name)])
    write_file(path.parent / LISTING, os.fsencode("".join(dict.fromkeys(lines))))


def _checksum_line(body: bytes, comment: str) -> bytes:
    words = f"Once edited, this file is not overwritten. Checksum: {_digest(body)[:16]}"
    return comment.format(words).encode()


def _without_checksum(content: bytes, comment: str) -> bytes:
    """The content as it is, unless it ends in the right checksum."""
    body = content[: -len(_checksum_line(b"", comment))]
    return body if content == body + _checksum_line(body, comment) else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
