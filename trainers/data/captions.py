"""A corpus whose sources are pictures or arrays, read through and checked as text is."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from trainers.caching import cached_property
from trainers.data.checks import Notes, require_digests
from trainers.data.formats.captions import read_captions
from trainers.data.lines import Pair, Row
from trainers.data.loading import load_corpora
from trainers.data.locate import matches
from trainers.data.settings import CorpusFiles, DataConfig, Split
from trainers.data.sources.base import Source, VectorDescription
from trainers.data.sources.originals import NameIndex, OriginalsReader, array_names
from trainers.data.sources.pictures import open_originals, picture_names
from trainers.data.sources.vectors import (
    LISTING_FILE,
    THUMBNAILS_FILE,
    Vectors,
    VectorSource,
    ZeroVectors,
    write_vectors,
)
from trainers.data.text import Builder, Examples, ExternalModel, LoadedText, error_context
from trainers.data.vocabulary import Vocabulary
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256, write_json
from trainers.progress import Progress, ProgressCallback

FEATURES_VERSION = 1
"""Raised when the same picture and encoder would give other vectors."""
MOST_NAMED, CHUNK = 5, 32


def references_by_path(data: DataConfig, notes: Notes) -> list[tuple[str, ...]]:
    """Each source of `data.test`, as `translate` takes it, with its captions."""
    found = _captions_by_name(data, "test", _index(data), notes)
    return [(f"{data.source_path}/{name}", *filter(None, own)) for name, own in found.items()]


def _index(data: DataConfig) -> NameIndex:
    place = Path(data.source_path or "")
    with error_context("data.images" if data.images else "data.features"):
        return NameIndex((picture_names if data.images else array_names)(place), place)


def _captions_by_name(
    data: DataConfig, split: Split, index: NameIndex, notes: Notes
) -> dict[str, list[str]]:
    """The pictures are in the order of their first captions."""
    found: dict[str, list[str]] = {}
    missing: dict[str, None] = {}
    for given in data.corpora(split):
        matched: Sequence[CorpusFiles] = matches(given) if isinstance(given, Path) else ()
        for files in matched or [given]:
            rows = ((*pair, 0) for pair in read_captions(files, data, split, index, notes.warn))
            for name, caption, *_ in notes.record_first_pair(rows, files, data):
                if own := index.find(name):
                    found.setdefault(own, []).append(caption)
                else:
                    missing[name] = None
    if missing:
        more = f" and {len(missing) - MOST_NAMED:,} more" if len(missing) > MOST_NAMED else ""
        raise InputError(
            f"{data.source_path} lacks {', '.join(islice(missing, MOST_NAMED))}{more}. Add what is "
            "missing, or leave its captions out. If those are no names, set data.columns."
        )
    for name in (name for name, own in found.items() if split != "train" and not any(own)):
        raise InputError(f"{name} has only empty captions, so it cannot be scored. Give it one.")
    return found


class GivenCaptioner(ExternalModel, Protocol):
    """A model to start from."""

    @property
    def source(self) -> VectorDescription | None: ...

    @property
    def encoder(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class CaptionReader:
    """The `SplitReader` of captioned pictures or arrays. A source is a file's name."""

    data: DataConfig
    index: NameIndex
    originals: OriginalsReader
    _captions: dict[Split, dict[str, list[str]]] = field(default_factory=dict)
    _content_hashes: dict[str, str] = field(default_factory=dict)

    def rows(self, split: Split, notes: Notes) -> Iterator[Row]:
        self._captions[split] = _captions_by_name(self.data, split, self.index, notes)
        for name, captions in self._captions[split].items():
            if split == "train":
                yield from ((name, caption, 0) for caption in captions)
            else:
                first, *others = filter(None, captions)
                yield name, first, 0, *others

    def dedup_key(self, source: str) -> str:
        """Return the file's content hash: a copy under another name is the same picture."""
        if source not in self._content_hashes:
            self._content_hashes[source] = self.originals.digest(self.path(source))
        return self._content_hashes[source]

    def validation_examples(self, pairs: Sequence[Pair]) -> Examples:
        """Return each held-out picture once, with all its captions as references."""
        names = dict.fromkeys(name for name, _ in pairs)
        return [(name, *filter(None, self._captions["train"][name])) for name in names]

    def path(self, name: str) -> str:
        return f"{self.data.source_path}/{name}"


@dataclass(frozen=True)
class FeatureWriter:
    """Names and writes the source vectors of a loaded corpus of captions."""

    text: LoadedText
    reader: CaptionReader
    originals: OriginalsReader
    allow_crop: bool
    inherited: VectorDescription | None
    """The description in the model of `start_from`, which a new dataset must keep."""

    @cached_property
    def names(self) -> dict[Split, list[str]]:
        """Each split's sources. Training's are first, so no test set changes their indices."""
        splits: dict[Split, Iterable[tuple[str, ...]]] = {"train": self.text.training()}
        splits |= self.text.held_out
        return {split: [*dict.fromkeys(name for name, *_ in splits[split])] for split in splits}

    def features_key(self, split: Split) -> str:
        contents = [(name, self.reader.dedup_key(name)) for name in self.names[split]]
        with error_context("data.image_encoder"):
            encoder = self.originals.fingerprint
        return f"features/{content_hash(FEATURES_VERSION, encoder, contents)}"

    def digest(self, split: Split) -> str:
        """Return a hash of the split's captions and of its features."""
        return content_hash(self.text.splits[split]["digest"], self.features_key(split))

    def write_source(self, folder: Path, vocabulary: Vocabulary) -> tuple[Source, dict[str, Any]]:
        """Write the listing, the encoder and the thumbnails into a dataset's folder."""
        originals = self.originals
        all_names = list(dict.fromkeys(name for names in self.names.values() for name in names))
        positions = {name: originals.positions(self.reader.path(name)) for name in all_names}
        listing = {
            self.features_key(split): {name: positions[name] for name in names}
            for split, names in self.names.items()
        }
        write_json(folder / LISTING_FILE, {"names": all_names, "features": listing})
        for path in originals.files:
            shutil.copyfile(path, folder / path.name)
        with ZipFile(folder / THUMBNAILS_FILE, "w") as thumbnails:
            for index, name in enumerate(self.names["valid"]):
                thumbnail = originals.thumbnail(self.reader.path(name))
                if thumbnail:
                    thumbnails.writestr(f"{index}.jpg", thumbnail)
        sizes = (
            (positions[name], len(vocabulary.encode_one(caption)))
            for name, caption in self.text.training()
        )
        least_tokens, tokens_per_vector = _length_line(*np.fromiter(sizes, "2f8").T)
        description = self.inherited or VectorDescription(
            width=originals.width,
            least_tokens=least_tokens,
            tokens_per_vector=tokens_per_vector,
            encoder_files=[path.name for path in originals.files],
            allow_crop=self.allow_crop,
        )
        reader = ZeroVectors(positions.__getitem__, originals.width)
        source = VectorSource(reader, description.expected_length, all_names)
        return source, {"source": description.model_dump()}

    def write_features(self, split: Split, folder: Path, watch: ProgressCallback) -> None:
        """Encode one split's pictures, or copy its arrays, into an artefact's folder."""
        paths = list(map(self.reader.path, self.names[split]))
        for path in paths:  # so that a fault in the last does not waste the encoding of the rest
            self.originals.check(path)

        def arrays() -> Iterator[Vectors]:
            for start in range(0, len(paths), CHUNK):
                watch(Progress(f"features of {split}", start, len(paths)))
                yield from self.originals.read(paths[start : start + CHUNK])
            watch(Progress(f"features of {split}", len(paths), len(paths)))

        write_vectors(folder, arrays())


def load_captions(data: DataConfig, start: GivenCaptioner | None = None) -> LoadedText:
    """Read and check a `data` section whose sources are pictures or arrays."""
    index = _index(data)
    inherited = start.source if start else None
    allow_crop = bool(inherited and inherited.allow_crop)
    with error_context("data.image_encoder"):
        width = inherited.width if inherited else 0
        originals = open_originals(data.image_encoder, width, allow_crop=allow_crop)
    if start and start.encoder != {path.name: file_sha256(path) for path in originals.files}:
        raise InputError(
            "start_from: that model has learnt the vectors of another image encoder. Use the "
            "one in its folder, or start anew."
        )
    reader = CaptionReader(data, index, originals)
    text = load_corpora(data.model_copy(update={"drop_overlap": True}), reader, start=start)
    writer = FeatureWriter(text, reader, originals, allow_crop, inherited)
    pinned = data.digests.get("train")
    if data.images and not inherited and pinned not in (None, writer.digest("train")):
        # A recipe whose digests name cropped pictures gets those, to train the same weights.
        cropping = open_originals(data.image_encoder, allow_crop=True)
        cropping_writer = replace(writer, originals=cropping, allow_crop=True)
        if cropping_writer.digest("train") == pinned:
            writer = cropping_writer
    digests = text.digests | {split: writer.digest(split) for split in writer.names}
    require_digests(data.digests, digests)
    _refuse_shared_sources(text, reader)
    features: dict[str, Builder] = {
        writer.features_key(split): partial(writer.write_features, split) for split in writer.names
    }
    return replace(text, digests=digests, features=features, write_source=writer.write_source)


def _refuse_shared_sources(text: LoadedText, reader: CaptionReader) -> None:
    """Refuse a picture that is both in the validation set and in a test set."""
    valid_names = {reader.dedup_key(name): name for name, *_ in text.held_out["valid"]}
    for split in text.data.test_splits:
        for name, *_ in text.held_out[split]:
            valid_name = valid_names.get(reader.dedup_key(name))
            if valid_name:
                alias = "" if valid_name == name else f", as {valid_name}"
                raise InputError(
                    f"data.{split}: {name} is in data.valid too{alias}. Take it out of one."
                )


def _length_line(positions: NDArray[Any], tokens: NDArray[Any]) -> tuple[float, float]:
    """By least squares, with neither number below zero. It is flat for pictures, and rises for
    speech. Rounding keeps it the same on every machine."""
    spread = positions - positions.mean()
    slope = spread @ tokens / (spread @ spread or 1)
    slope = min(max(slope, 0), tokens.mean() / positions.mean())
    return round(max(tokens.mean() - slope * positions.mean(), 0), 6), round(slope, 9)
