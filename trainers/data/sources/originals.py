"""The user's own pictures or arrays. Each has a path, which may lead into a zip or another file."""

import os
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from trainers.data.lines import named_faults
from trainers.data.sources.vectors import VectorReader
from trainers.errors import InputError

MOST_BYTES = 64 << 20


class Originals(VectorReader):
    files: Sequence[Path] = ()
    """What a model needs to compute the vectors of others."""

    @property
    def identity(self) -> str:
        """All that the vectors depend on besides the originals."""
        return ""

    @abstractmethod
    def digest(self, path: str) -> str:
        """Raises InputError for whatever is quick to find wrong."""

    def check(self, path: str) -> None:
        """Raise InputError if it cannot be read to its end."""

    def thumbnail(self, path: str) -> bytes | None:
        """A small JPEG, for the report."""
        return None


class Index:
    """Finds a name in full, or without its folders, or without its ending too."""

    def __init__(self, names: Iterable[str], place: Path) -> None:
        self._place, self._found = place, [dict[str, list[str]]() for _ in range(3)]
        for name in names:
            path = PurePosixPath(plain := _plain(name))
            for found, short in zip(self._found, (plain, path.name, path.stem), strict=True):
                found.setdefault(short, []).append(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def find(self, name: str) -> str | None:
        found = self._matches(name)
        if len(found) > 1:
            raise InputError(
                f"{name} may be {found[0]} or {found[1]}, in {self._place}. Name it in full."
            )
        return found[0] if found else None

    def _matches(self, name: str) -> list[str]:
        wanted = _plain(name)
        whole, by_file, by_stem = self._found
        same_file = by_file.get(wanted.rpartition("/")[2], [])
        pairs = ((own, f"/{_plain(own)}", f"/{wanted}") for own in same_file)
        nested = [own for own, one, other in pairs if one.endswith(other) or other.endswith(one)]
        return whole.get(wanted) or nested or by_stem.get(wanted, [])


def _plain(name: str) -> str:
    """macOS decomposes the accents in a file's name, and Windows turns its slashes."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def outer_file(path: str) -> tuple[Path, str]:
    """The file that a path leads into, and the rest of it. There is none for a plain file."""
    for end in (place for place, sign in enumerate(path) if sign == "/"):
        if os.path.isfile(path[:end]):  # noqa: PTH113 (takes any text, such as with a null in it)
            return Path(path[:end]), path[end + 1 :]
    return Path(path), ""


def read_bytes(path: str) -> bytes:
    file, inner = outer_file(path)
    try:
        with named_faults(Path(path)):
            size = opened_zip(file).getinfo(inner).file_size if inner else file.stat().st_size
            if size > MOST_BYTES:
                raise InputError(f"{path} is over the limit of 64 MB. Make it smaller.")
            if not (inner or file.is_file()):
                raise InputError(f"{path} is not a file. Check the path.")
            return opened_zip(file).read(inner) if inner else file.read_bytes()
    except (KeyError, ValueError):
        raise InputError(f"{path}: No such file or directory. Check the path.") from None


def opened_zip(path: Path) -> ZipFile:
    """It stays open, since its table of contents takes longer to read than a picture does."""
    with named_faults(path):
        return _opened_zip(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _opened_zip(path: Path, modified: int) -> ZipFile:
    return ZipFile(path)
