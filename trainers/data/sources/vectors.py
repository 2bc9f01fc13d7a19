"""Sources that are sequences of vectors, and their storage as one fp16 array for each split.

A corpus stores such a source as its serial number, repeated to the expected length of its target.
So batch sizes, predicted lengths and CTC's frames follow the target, whether the source has one
vector or a thousand.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainers.data.corpus import Ints
from trainers.data.order import bucket_width
from trainers.data.sources.base import Source, SourceBatch
from trainers.data.vocabulary import EOS, PAD, Vocabulary
from trainers.store import Store

LISTING_FILE = "sources.json"
THUMBNAILS_FILE = "thumbnails.zip"
VECTORS_FILE = "vectors.bin"

Vectors = NDArray[np.float16]  # [positions, width]
Listing = Mapping[str, Mapping[str, int]]
"""For each artefact's key, the names that it holds, in order, with their numbers of positions."""


class VectorReader(ABC):
    """Gives the vectors of a name, from wherever they are kept or computed."""

    width: int
    """The feature dimension."""

    @abstractmethod
    def positions(self, name: str) -> int: ...

    @abstractmethod
    def read(self, names: Sequence[str]) -> list[Vectors]: ...


class ZeroVectors(VectorReader):
    """Vectors of the right shapes, for work that does not look at their values."""

    def __init__(self, positions: Callable[[str], int], width: int) -> None:
        self._positions = positions
        self.width = width

    def positions(self, name: str) -> int:
        return self._positions(name)

    def read(self, names: Sequence[str]) -> list[Vectors]:
        return [np.zeros((self.positions(name), self.width), np.float16) for name in names]


class VectorSource(Source):
    def __init__(
        self, reader: VectorReader, expected_length: Callable[[int], int], names: Sequence[str] = ()
    ) -> None:
        """`names` have the numbers that a stored corpus knows them by. Others get the next."""
        self._reader, self._usual_length = reader, expected_length
        self._names = [""] * (EOS + 1) + [*names]
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self.width = reader.width

    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        return [*map(self._ids, lines)]

    def parts(self, line: str, vocabulary: Vocabulary, max_length: int) -> list[list[int]]:
        return [self._ids(name)[:max_length] if (name := line.strip()) else [EOS]]

    def positions(self, ids: Ints) -> int:
        named = filter(None, (self._names[number] for number in ids[:, 0]))
        return bucket_width(max(map(self._reader.positions, named), default=1))

    def batch(self, ids: Ints, positions: int) -> SourceBatch:
        """Read each row's vectors. An empty input line gets a single vector of zeros."""
        import torch

        vectors = np.zeros((len(ids), positions, self.width), np.float16)
        lengths = np.ones((len(ids), 1), np.int64)
        rows = np.flatnonzero(ids[:, 0] != EOS)
        names = [self._names[number] for number in ids[rows, 0]]
        for row, array in zip(rows, self._reader.read(names), strict=True):
            vectors[row, : len(array)] = array
            lengths[row] = len(array)
        mask = np.arange(positions) < lengths
        copy_mask = ids != PAD
        # The copy divides the positions into equal spans, and takes the last position of each.
        span_numbers = copy_mask.cumsum(1)
        copy_indices = (span_numbers * lengths - 1) // span_numbers[:, -1:]
        return SourceBatch(*map(torch.from_numpy, (vectors, mask, copy_indices, copy_mask)))

    def blank(self) -> Source:
        zeros = ZeroVectors(self._reader.positions, self.width)
        return VectorSource(zeros, self._usual_length, self._names[EOS + 1 :])

    def _ids(self, name: str) -> list[int]:
        count = self._usual_length(self._reader.positions(name))
        if name not in self._numbers:
            self._numbers[name] = len(self._names)
            self._names.append(name)
        return [self._numbers[name]] * count


def write_vectors(folder: Path, arrays: Iterable[Vectors]) -> None:
    with (folder / VECTORS_FILE).open("wb") as file:
        file.writelines(array.tobytes() for array in arrays)


class StoredVectors(VectorReader):
    """Reads vectors from the store, which has one artefact for each split."""

    def __init__(self, store: Store, listing: Listing, width: int) -> None:
        self._store = store
        self.width = width
        self._files: dict[str, Path] = {}
        self._places: dict[str, tuple[str, int, int]] = {}
        for key, own in listing.items():
            start = 0
            for name, positions in own.items():
                self._places[name] = key, start, positions
                start += positions

    def positions(self, name: str) -> int:
        return self._places[name][2]

    def read(self, names: Sequence[str]) -> list[Vectors]:
        """Mapped anew for each batch, so that no page that was read stays with the process."""
        places = [self._places[name] for name in names]
        mapped = {key: self._mapped(key) for key in {key for key, _, _ in places}}
        return [mapped[key][start : start + positions] for key, start, positions in places]

    def _mapped(self, key: str) -> Vectors:
        if key not in self._files:
            self._files[key] = self._store.get(key) / VECTORS_FILE
        return np.asarray(np.memmap(self._files[key], np.float16, "r")).reshape(-1, self.width)
