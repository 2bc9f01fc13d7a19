"""The user's own pictures or arrays. Each has a path, which may lead into a zip or another file."""

import hashlib
import io
import os
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trainers.data.lines import file_error_context
from trainers.data.sources.vectors import VectorReader, Vectors
from trainers.errors import InputError, summarise_error

MOST_BYTES = 64 << 20
MOST_POSITIONS = 4096
MIN_PEAK = 1e-5
"""The least magnitude of an array's largest value. fp16 rounds to within 0.3% of this."""


class OriginalsReader(VectorReader):
    files: Sequence[Path] = ()
    """What a model needs to compute the vectors of others."""

    @property
    def fingerprint(self) -> str:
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


class NameIndex:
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
        with file_error_context(Path(path)):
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
    with file_error_context(path):
        return _opened_zip(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _opened_zip(path: Path, modified: int) -> ZipFile:
    return ZipFile(path)


class FeatureFiles(OriginalsReader):
    """Vectors that the user computed: an array under each name of an .npz or .safetensors file."""

    def __init__(self, width: int = 0) -> None:
        """With no width, that of the first array holds for all."""
        self.width = width

    def digest(self, path: str) -> str:
        return hashlib.sha256(self._vectors(path).tobytes()).hexdigest()

    def positions(self, name: str) -> int:
        return len(self._vectors(name))

    def read(self, names: Sequence[str]) -> list[Vectors]:
        return [*map(self._vectors, names)]

    def _vectors(self, path: str) -> Vectors:
        array = np.atleast_2d(_array(path))
        if array.ndim > 2 or not array.size or array.dtype.kind not in "fiub":
            raise InputError(
                f"{path} is {array.dtype} of shape {[*array.shape]}. Save numbers of shape "
                "[positions, width]."
            )
        self.width = self.width or array.shape[1]
        if array.shape[1] != self.width:
            raise InputError(
                f"{path} has shape {[*array.shape]}, and the others have a width of {self.width}. "
                "Save each as [positions, width]."
            )
        if len(array) > MOST_POSITIONS:
            raise InputError(
                f"{path} is over the limit of {MOST_POSITIONS:,} positions. Pool or split it."
            )
        with np.errstate(over="ignore"):
            vectors = array.astype(np.float16)
        if not np.isfinite(vectors).all():
            raise InputError(f"{path} has NaN, or a value beyond ±65,504. Mend or scale it.")
        peak = np.abs(array).max()
        if 0 < peak < MIN_PEAK:
            raise InputError(
                f"{path} has no value beyond ±{peak:.1e}, which is too small for fp16 to keep. "
                "Scale all the arrays alike to values around 1, or take their logarithms."
            )
        return vectors


def array_names(place: Path) -> Iterator[str]:
    if _is_npz(place):
        return (name.removesuffix(".npy") for name in opened_zip(place).namelist())
    return iter(_opened(place).keys())


def _array(path: str) -> NDArray[Any]:
    file, name = outer_file(path)
    if not name:
        raise InputError(f"{path} is no array in a file. Give it as FILE.npz/NAME.")
    try:
        if _is_npz(file):
            return np.lib.format.read_array(io.BytesIO(read_bytes(f"{path}.npy")))
        if np.prod(_opened(file).get_slice(name).get_shape()) > MOST_BYTES // 4:
            raise InputError(f"{path} is over the limit of 64 MB. Make it smaller.")
        return np.asarray(_opened(file).get_tensor(name).float())  # NumPy has no bf16
    except (MemoryError, SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({summarise_error(error)}). Save it again."
        ) from None


def _is_npz(file: Path) -> bool:
    if file.suffix.lower() not in (".npz", ".safetensors"):
        raise InputError(f"{file} is neither .npz nor .safetensors. Save the vectors as one.")
    return file.suffix.lower() == ".npz"


def _opened(file: Path) -> Any:
    with file_error_context(file):
        return _opened_at(file.resolve(), file.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _opened_at(file: Path, modified: int) -> Any:
    try:
        return safe_open(file, "pt", backend="pread")
    except SafetensorError:
        raise InputError(f"{file} is damaged or cut off. Fetch the file again.") from None
