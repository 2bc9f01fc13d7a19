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
from trainers.text.preprocessing import PreprocessedLine, Segment

LISTING_FILE = "sources.json"
THUMBNAILS_FILE = "thumbnails.zip"
VECTORS_FILE = "vectors.bin"

Vectors = NDArray[np.float16]  # [positions, width]
Listing = Mapping[str, Mapping[str, int]]
"""The names in each stored array, in order, with their numbers of vectors; by store key."""


class VectorReader(ABC):
    """A reader of the vectors of named sources, from wherever they are stored or computed."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The feature dimension."""

    @abstractmethod
    def positions(self, name: str) -> int:
        """Return the number of vectors that a source has."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> list[Vectors]:
        """Return each source's vectors, of shape [positions, width]."""


class ZeroVectors(VectorReader):
    """A reader of zeros in the right shapes, for work that does not look at the values."""

    width = 0

    def __init__(self, positions: Callable[[str], int], width: int) -> None:
        self._positions = positions
        self.width = width

    def positions(self, name: str) -> int:
        return self._positions(name)

    def read(self, names: Sequence[str]) -> list[Vectors]:
        return [np.zeros((self.positions(name), self.width), np.float16) for name in names]


class VectorSource(Source):
    """A source whose input lines are the names of sequences of vectors, such as pictures."""

    def __init__(
        self, reader: VectorReader, expected_length: Callable[[int], int], names: Sequence[str] = ()
    ) -> None:
        """`expected_length` maps a source's number of vectors to its target's expected length.

        `names` are numbered in order, as a stored corpus knows them. New names are appended.
        """
        self._reader = reader
        self._expected_length = expected_length
        self._names = [""] * (EOS + 1) + [*names]  # by serial number, after the special tokens
        self._serial_numbers = {name: number for number, name in enumerate(self._names)}
        self.width = reader.width

    def encode(self, lines: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
        return [self._encode_name(line) for line in lines]

    def preprocessor(
        self, vocabulary: Vocabulary, max_length: int
    ) -> Callable[[str], PreprocessedLine]:
        def preprocess(line: str) -> PreprocessedLine:
            name = line.strip()
            ids = self._encode_name(name)[:max_length] if name else [EOS]
            return PreprocessedLine.of(Segment(ids))

        return preprocess

    def positions(self, ids: Ints) -> int:
        """Return the most vectors that any row has, rounded up to a bucket's width."""
        names = filter(None, (self._names[number] for number in ids[:, 0]))
        return bucket_width(max(map(self._reader.positions, names), default=1))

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
        # The decoder's copy divides the positions into equal spans, and takes the last of each.
        span_numbers = copy_mask.cumsum(1)
        copy_indices = (span_numbers * lengths - 1) // span_numbers[:, -1:]
        return SourceBatch(*map(torch.from_numpy, (vectors, mask, copy_indices, copy_mask)))

    def blank(self) -> Source:
        zeros = ZeroVectors(self._reader.positions, self.width)
        return VectorSource(zeros, self._expected_length, self._names[EOS + 1 :])

    def _encode_name(self, name: str) -> list[int]:
        """Return the name's serial number, repeated to the expected length of its target."""
        length = self._expected_length(self._reader.positions(name))
        if name not in self._serial_numbers:
            self._serial_numbers[name] = len(self._names)
            self._names.append(name)
        return [self._serial_numbers[name]] * length


def write_vectors(folder: Path, arrays: Iterable[Vectors]) -> None:
    with (folder / VECTORS_FILE).open("wb") as file:
        file.writelines(array.tobytes() for array in arrays)


class StoredVectors(VectorReader):
    """A reader of the vectors in the store, which has one concatenated array for each split."""

    width = 0

    def __init__(self, store: Store, listing: Listing, width: int) -> None:
        self._store = store
        self.width = width
        self._paths: dict[str, Path] = {}
        self._locations: dict[str, tuple[str, int, int]] = {}  # store key, start, positions
        for key, positions_by_name in listing.items():
            start = 0
            for name, positions in positions_by_name.items():
                self._locations[name] = key, start, positions
                start += positions

    def positions(self, name: str) -> int:
        return self._locations[name][2]

    def read(self, names: Sequence[str]) -> list[Vectors]:
        """Map the files anew for each batch, so that no page stays resident in the process."""
        locations = [self._locations[name] for name in names]
        arrays = {key: self._memory_map(key) for key in {key for key, _, _ in locations}}
        return [arrays[key][start : start + positions] for key, start, positions in locations]

    def _memory_map(self, key: str) -> Vectors:
        if key not in self._paths:
            self._paths[key] = self._store.get(key) / VECTORS_FILE
        return np.asarray(np.memmap(self._paths[key], np.float16, "r")).reshape(-1, self.width)
