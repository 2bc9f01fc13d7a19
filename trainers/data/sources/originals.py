"""Access to "originals": the user's picture files or feature arrays, before they are stored.

Each has a path, which may lead into an archive, as in `images.zip/1.jpg` or `speech.npz/clip7`.
"""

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

MAX_BYTES = 64 << 20
MAX_POSITIONS = 4096
MIN_PEAK = 1e-5
"""The smallest magnitude of an array's largest value. fp16 rounds to within 0.3% of this."""


class OriginalsReader(VectorReader):
    """A reader that computes or loads vectors from the user's files, and takes paths for names."""

    files: Sequence[Path] = ()
    """The image encoder's files, which a model needs to compute the vectors of new inputs."""

    @property
    def fingerprint(self) -> str:
        """A hash of all that the vectors depend on besides the originals themselves."""
        return ""

    @abstractmethod
    def digest(self, path: str) -> str:
        """Return a hash of an original. Raise InputError for any fault that is quick to detect."""

    def check(self, path: str) -> None:
        """Raise InputError if the original cannot be read to its end."""

    def thumbnail(self, path: str) -> bytes | None:
        """Return a small JPEG for the report, or None if the original is not a picture."""
        return None


class NameIndex:
    """An index of the files or arrays in `container`, which a corpus may name in short.

    A name matches in full, or with more or fewer leading folders, or without folders and suffix.
    """

    def __init__(self, names: Iterable[str], container: Path) -> None:
        self._container = container
        self._by_path: dict[str, list[str]] = {}
        self._by_file_name: dict[str, list[str]] = {}
        self._by_stem: dict[str, list[str]] = {}
        for name in names:
            normalised = _normalise_name(name)
            path = PurePosixPath(normalised)
            self._by_path.setdefault(normalised, []).append(name)
            self._by_file_name.setdefault(path.name, []).append(name)
            self._by_stem.setdefault(path.stem, []).append(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def find(self, name: str) -> str | None:
        """Return the full name that matches, or None. Raise InputError if several do."""
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(
                f"{name} may be {matches[0]} or {matches[1]}, in {self._container}. "
                "Name it in full."
            )
        return matches[0] if matches else None

    def _matches(self, name: str) -> list[str]:
        """Return the full names that `name` may stand for, by the strictest rule that has any."""
        query = _normalise_name(name)
        same_file_name = self._by_file_name.get(query.rpartition("/")[2], [])
        same_tail = [path for path in same_file_name if _share_tail(_normalise_name(path), query)]
        return self._by_path.get(query) or same_tail or self._by_stem.get(query, [])


def _share_tail(first: str, second: str) -> bool:
    """Return whether one path ends with all the components of the other."""
    return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")


def _normalise_name(name: str) -> str:
    """Return a file name with macOS's decomposed accents and Windows's backslashes undone."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _split_archive_path(path: str) -> tuple[Path, str]:
    """Return the archive that a path leads into and the member's name, or a plain path and ""."""
    for end in (index for index, character in enumerate(path) if character == "/"):
        if os.path.isfile(path[:end]):  # noqa: PTH113 (takes any text, such as with a null in it)
            return Path(path[:end]), path[end + 1 :]
    return Path(path), ""


def read_bytes(path: str) -> bytes:
    """Return the content of a file or of a zip's member. Raise InputError if it is too large."""
    file, member = _split_archive_path(path)
    try:
        with file_error_context(Path(path)):
            size = open_zip(file).getinfo(member).file_size if member else file.stat().st_size
            if size > MAX_BYTES:
                raise InputError(f"{path} is over the limit of 64 MB. Make it smaller.")
            if not (member or file.is_file()):
                raise InputError(f"{path} is not a file. Check the path.")
            return open_zip(file).read(member) if member else file.read_bytes()
    except (KeyError, ValueError):
        raise InputError(f"{path}: No such file or directory. Check the path.") from None


def open_zip(path: Path) -> ZipFile:
    """Return a cached open zip, since its directory takes longer to read than a picture does."""
    with file_error_context(path):
        return _open_zip_cached(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _open_zip_cached(path: Path, mtime_ns: int) -> ZipFile:
    """Open a zip. `mtime_ns` is only in the cache's key, so that a changed file is reopened."""
    return ZipFile(path)


class FeatureFiles(OriginalsReader):
    """A reader of the user's precomputed features: named arrays in .npz or .safetensors files."""

    width = 0

    def __init__(self, width: int = 0) -> None:
        """`width` is the feature dimension. If it is 0, the first array that is read sets it."""
        self.width = width

    def digest(self, path: str) -> str:
        return hashlib.sha256(self._load_vectors(path).tobytes()).hexdigest()

    def positions(self, name: str) -> int:
        return len(self._load_vectors(name))

    def read(self, names: Sequence[str]) -> list[Vectors]:
        return [self._load_vectors(name) for name in names]

    def _load_vectors(self, path: str) -> Vectors:
        """Return an array as fp16 [positions, width]. Raise InputError if it is unusable."""
        array = np.atleast_2d(_load_array(path))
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
        if len(array) > MAX_POSITIONS:
            raise InputError(
                f"{path} is over the limit of {MAX_POSITIONS:,} positions. Pool or split it."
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


def array_names(file: Path) -> Iterator[str]:
    """Return the names of the arrays in an .npz or .safetensors file."""
    if _is_npz(file):
        return (name.removesuffix(".npy") for name in open_zip(file).namelist())
    return iter(_open_safetensors(file).keys())


def _load_array(path: str) -> NDArray[Any]:
    """Return the array at FILE.npz/NAME or FILE.safetensors/NAME."""
    file, name = _split_archive_path(path)
    if not name:
        raise InputError(f"{path} is no array in a file. Give it as FILE.npz/NAME.")
    try:
        if _is_npz(file):
            return np.lib.format.read_array(io.BytesIO(read_bytes(f"{path}.npy")))
        if np.prod(_open_safetensors(file).get_slice(name).get_shape()) > MAX_BYTES // 4:
            raise InputError(f"{path} is over the limit of 64 MB. Make it smaller.")
        return np.asarray(_open_safetensors(file).get_tensor(name).float())  # NumPy has no bf16
    except (MemoryError, SafetensorError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read ({summarise_error(error)}). Save it again."
        ) from None


def _is_npz(file: Path) -> bool:
    """Return True for .npz and False for .safetensors. Raise InputError for any other suffix."""
    if file.suffix.lower() not in (".npz", ".safetensors"):
        raise InputError(f"{file} is neither .npz nor .safetensors. Save the vectors as one.")
    return file.suffix.lower() == ".npz"


def _open_safetensors(file: Path) -> Any:
    with file_error_context(file):
        return _open_safetensors_cached(file.resolve(), file.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _open_safetensors_cached(file: Path, mtime_ns: int) -> Any:
    """Open the file. `mtime_ns` is only in the cache's key, so that a changed file is reopened."""
    try:
        return safe_open(file, "pt", backend="pread")
    except SafetensorError:
        raise InputError(f"{file} is damaged or cut off. Fetch the file again.") from None
