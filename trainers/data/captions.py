"""A corpus whose sources are pictures or arrays, read through and checked as text is."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from trainers.caching import cached_property
from trainers.data.checks import Notes
from trainers.data.formats.captions import read_captions
from trainers.data.lines import Row
from trainers.data.locate import matches
from trainers.data.settings import Data, Files, Split
from trainers.data.sources.base import Source, VectorDescription
from trainers.data.sources.originals import Index, array_names
from trainers.data.sources.pictures import open_originals, picture_names
from trainers.data.sources.vectors import (
    LISTING_FILE,
    THUMBNAILS_FILE,
    Vectors,
    VectorSource,
    Zeros,
    write_vectors,
)
from trainers.data.text import VOCABULARY_SAMPLE, Builder, GivenFiles, Text, blaming
from trainers.data.vocabulary import Vocabulary
from trainers.errors import InputError
from trainers.files import digest_of, name_of, write_json
from trainers.progress import Progress, Watcher

FEATURES_VERSION = 1
"""Raised when the same picture and encoder would give other vectors."""
MOST_NAMED, CHUNK = 5, 32


def references_by_path(data: Data, notes: Notes) -> list[tuple[str, ...]]:
    """Each source of `data.test`, as `translate` takes it, with its captions."""
    found = _captions_by_name(data, "test", _index(data), notes)
    return [(f"{data.originals}/{name}", *filter(None, own)) for name, own in found.items()]


def _index(data: Data) -> Index:
    place = Path(data.originals or "")
    with blaming("data.images" if data.images else "data.features"):
        return Index((picture_names if data.images else array_names)(place), place)


def _captions_by_name(data: Data, split: Split, index: Index, notes: Notes) -> dict[str, list[str]]:
    """The pictures are in the order of their first captions."""
    found: dict[str, list[str]] = {}
    missing: dict[str, None] = {}
    for given in data.corpora(split):
        matched: Sequence[Files] = matches(given) if isinstance(given, Path) else ()
        for files in matched or [given]:
            rows = ((*pair, 0) for pair in read_captions(files, data, split, index, notes.warn))
            for name, caption, *_ in notes.showing(rows, files, data):
                if own := index.find(name):
                    found.setdefault(own, []).append(caption)
                else:
                    missing[name] = None
    if missing:
        more = f" and {len(missing) - MOST_NAMED:,} more" if len(missing) > MOST_NAMED else ""
        raise InputError(
            f"{data.originals} lacks {', '.join(islice(missing, MOST_NAMED))}{more}. Add what is "
            "missing, or leave its captions out. If those are no names, set data.columns."
        )
    for name in (name for name, own in found.items() if split != "train" and not any(own)):
        raise InputError(f"{name} has only empty captions, so it cannot be scored. Give it one.")
    return found


class GivenCaptioner(GivenFiles, Protocol):
    """A model to start from."""

    @property
    def source(self) -> VectorDescription | None: ...

    @property
    def encoder(self) -> dict[str, str]: ...


class Captions(Text):
    def __init__(self, data: Data, start: GivenCaptioner | None = None) -> None:
        self._index, self._inherited = _index(data), start.source if start else None
        with blaming("data.image_encoder"):
            width = self._inherited.width if self._inherited else 0
            self._allow_crop = bool(self._inherited and self._inherited.allow_crop)
            self._originals = open_originals(data.image_encoder, width, allow_crop=self._allow_crop)
        if start and start.encoder != {own.name: digest_of(own) for own in self._originals.files}:
            raise InputError(
                "start_from: that model has learnt the vectors of another image encoder. Use the "
                "one in its folder, or start anew."
            )
        self._captions: dict[Split, dict[str, list[str]]] = {}
        self._contents: dict[str, str] = {}
        super().__init__(data.model_copy(update={"drop_overlap": True}), start=start)
        valid = {self._identity(name): name for name, *_ in self.held_out["valid"]}
        for split in data.test_splits:
            for name, *_ in self.held_out[split]:
                if twin := valid.get(self._identity(name)):
                    alias = "" if twin == name else f", as {twin}"
                    raise InputError(
                        f"data.{split}: {name} is in data.valid too{alias}. Take it out of one."
                    )

    @property
    def features(self) -> dict[str, Builder]:
        return {self._features_key(s): partial(self._write_features, s) for s in self._names}

    def vocabulary_sample(self) -> Iterator[str]:
        stride = -(-self.splits["train"]["pairs"] // VOCABULARY_SAMPLE)
        return (caption for _, caption in islice(self.training(), 0, None, stride))

    def write_source(self, folder: Path, vocabulary: Vocabulary) -> tuple[Source, dict[str, Any]]:
        originals = self._originals
        positions = {name: originals.positions(self._path(name)) for name in self._all_names}
        listing = {
            self._features_key(split): {name: positions[name] for name in names}
            for split, names in self._names.items()
        }
        write_json(folder / LISTING_FILE, {"names": self._all_names, "features": listing})
        for path in originals.files:
            shutil.copyfile(path, folder / path.name)
        with ZipFile(folder / THUMBNAILS_FILE, "w") as thumbnails:
            for place, name in enumerate(self._names["valid"]):
                if thumbnail := originals.thumbnail(self._path(name)):
                    thumbnails.writestr(f"{place}.jpg", thumbnail)
        sizes = ((positions[n], len(vocabulary.encode_one(own))) for n, own in self.training())
        least_tokens, tokens_per_vector = _length_line(*np.fromiter(sizes, "2f8").T)
        description = self._inherited or VectorDescription(
            width=originals.width,
            least_tokens=least_tokens,
            tokens_per_vector=tokens_per_vector,
            encoder_files=[path.name for path in originals.files],
            allow_crop=self._allow_crop,
        )
        reader = Zeros(positions.__getitem__, originals.width)
        source = VectorSource(reader, description.usual_length, self._all_names)
        return source, {"source": description.model_dump()}

    def _rows(self, split: Split, notes: Notes | None = None) -> Iterator[Row]:
        if split not in self._captions:
            self._captions[split] = _captions_by_name(self.data, split, self._index, self.notes)
        for name, captions in self._captions[split].items():
            if split == "train":
                yield from ((name, caption, 0) for caption in captions)
            else:
                first, *others = filter(None, captions)
                yield name, first, 0, *others

    def _identity(self, source: str) -> str:
        """A copy of a picture under another name is the same picture."""
        if source not in self._contents:
            self._contents[source] = self._originals.digest(self._path(source))
        return self._contents[source]

    def _withhold(self) -> Sequence[tuple[str, ...]]:
        names = dict.fromkeys(name for name, *_ in super()._withhold())
        return [(name, *filter(None, self._captions["train"][name])) for name in names]

    def _digest(self, split: str) -> str:
        return name_of(super()._digest(split), self._features_key(split))

    def _check_digests(self) -> None:
        """A recipe whose digests name cropped pictures gets those, to train the same weights."""
        pinned = self.data.digests.get("train")
        if self.data.images and pinned not in (None, self.digests["train"]) and not self._inherited:
            self._allow_crop = True
            self._originals = open_originals(self.data.image_encoder, allow_crop=True)
            if self._digest("train") == pinned:
                self.digests |= {split: self._digest(split) for split in self._names}
        super()._check_digests()

    @cached_property
    def _names(self) -> dict[Split, list[str]]:
        """Training's come first, so that their numbers do not depend on a test set."""
        pairs: dict[Split, Iterable[tuple[str, ...]]] = {"train": self.training(), **self.held_out}
        return {split: [*dict.fromkeys(name for name, *_ in own)] for split, own in pairs.items()}

    @cached_property
    def _all_names(self) -> list[str]:
        return [*dict.fromkeys(name for names in self._names.values() for name in names)]

    def _path(self, name: str) -> str:
        return f"{self.data.originals}/{name}"

    def _features_key(self, split: Split) -> str:
        contents = [(name, self._identity(name)) for name in self._names[split]]
        with blaming("data.image_encoder"):
            encoder = self._originals.identity
        return f"features/{name_of(FEATURES_VERSION, encoder, contents)}"

    def _write_features(self, split: Split, folder: Path, watch: Watcher) -> None:
        paths = [*map(self._path, self._names[split])]
        for path in paths:  # so that a fault in the last does not waste the encoding of the rest
            self._originals.check(path)

        def arrays() -> Iterator[Vectors]:
            for start in range(0, len(paths), CHUNK):
                watch(Progress(f"features of {split}", start, len(paths)))
                yield from self._originals.read(paths[start : start + CHUNK])
            watch(Progress(f"features of {split}", len(paths), len(paths)))

        write_vectors(folder, arrays())


def _length_line(positions: NDArray[Any], tokens: NDArray[Any]) -> tuple[float, float]:
    """By least squares, with neither number below zero. It is flat for pictures, and rises for
    speech. Rounding keeps it the same on every machine."""
    spread = positions - positions.mean()
    slope = spread @ tokens / (spread @ spread or 1)
    slope = min(max(slope, 0), tokens.mean() / positions.mean())
    return round(max(tokens.mean() - slope * positions.mean(), 0), 6), round(slope, 9)
