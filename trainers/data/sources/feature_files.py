"""Vectors that the user has computed: an array under each name of an .npz or .safetensors file."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trainers.data.lines import named_faults
from trainers.data.sources.originals import (
    MOST_BYTES,
    Originals,
    opened_zip,
    outer_file,
    read_bytes,
)
from trainers.data.sources.vectors import Vectors
from trainers.errors import InputError, cause_of

MOST_POSITIONS = 4096
MIN_PEAK = 1e-5
"""The least magnitude of an array's largest value. fp16 rounds to within 0.3% of this."""


class FeatureFiles(Originals):
    def __init__(self, width: int = 0) -> None:
        """With no width, that of the first array holds for all."""
        self._width = width

    @property
    def width(self) -> int:
        return self._width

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
        self._width = self._width or array.shape[1]
        if array.shape[1] != self._width:
            raise InputError(
                f"{path} has shape {[*array.shape]}, and the others have a width of {self._width}. "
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
        raise InputError(f"{path} cannot be read ({cause_of(error)}). Save it again.") from None


def _is_npz(file: Path) -> bool:
    if file.suffix.lower() not in (".npz", ".safetensors"):
        raise InputError(f"{file} is neither .npz nor .safetensors. Save the vectors as one.")
    return file.suffix.lower() == ".npz"


def _opened(file: Path) -> Any:
    with named_faults(file):
        return _opened_at(file.resolve(), file.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _opened_at(file: Path, modified: int) -> Any:
    try:
        return safe_open(file, "pt", backend="pread")
    except SafetensorError:
        raise InputError(f"{file} is damaged or cut off. Fetch the file again.") from None
