"""Loading of a captioning corpus, whose sources are pictures or feature arrays instead of text.

The "originals" are the user's picture or array files. A source is such a file's name until it is
converted to a sequence of feature vectors.
"""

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
from trainers.data.locate import expand_glob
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
"""Increment this when the same picture and encoder would give different vectors."""
MAX_NAMES_IN_ERROR = 5
ENCODING_BATCH_SIZE = 32


def references_by_path(data: DataConfig, notes: Notes) -> list[tuple[str, ...]]:
    """Return the path of each source of `data.test`, followed by its non-empty captions."""
    captions = _captions_by_name(data, "test", _index_source_files(data), notes)
    return [(f"{data.source_path}/{name}", *filter(None, captions[name])) for name in captions]


def _index_source_files(data: DataConfig) -> NameIndex:
    """Return an index that resolves the names in a caption file to pictures or arrays."""
    path = Path(data.source_path or "")
    list_names = picture_names if data.images else array_names
    with error_context("data.images" if data.images else "data.features"):
        return NameIndex(list_names(path), path)


def _captions_by_name(
    data: DataConfig, split: Split, index: NameIndex, notes: Notes
) -> dict[str, list[str]]:
    """Read a split's captions and group them by source file, in order of first appearance."""
    captions: dict[str, list[str]] = {}
    missing_names: dict[str, None] = {}
    for corpus in data.corpora(split):
        shards: Sequence[CorpusFiles] = expand_glob(corpus) if isinstance(corpus, Path) else ()
        for files in shards or [corpus]:
            rows = ((*pair, 0) for pair in read_captions(files, data, split, index, notes.warn))
            for name, caption, *_ in notes.record_first_pair(rows, files, data):
                file_name = index.find(name)
                if file_name:
                    captions.setdefault(file_name, []).append(caption)
                else:
                    missing_names[name] = None
    if missing_names:
        listing = ", ".join(islice(missing_names, MAX_NAMES_IN_ERROR))
        if len(missing_names) > MAX_NAMES_IN_ERROR:
            listing += f" and {len(missing_names) - MAX_NAMES_IN_ERROR:,} more"
        raise InputError(
            f"{data.source_path} lacks {listing}. Add what is "
            "missing, or leave its captions out. If those are no names, set data.columns."
        )
    uncaptioned = [name for name in captions if not any(captions[name])]
    if uncaptioned and split != "train":
        raise InputError(
            f"{uncaptioned[0]} has only empty captions, so it cannot be scored. Give it one."
        )
    return captions


class InitialCaptioner(ExternalModel, Protocol):
    """The captioning model that `start_from` names, whose weights initialise training."""

    @property
    def source(self) -> VectorDescription | None:
        """The description of the feature vectors that the model was trained on."""

    @property
    def encoder(self) -> dict[str, str]:
        """The SHA-256 of each file of the model's image encoder, by file name."""


@dataclass(frozen=True)
class CaptionReader:
    """The `SplitReader` of captioned pictures or arrays. A source is a file's name."""

    data: DataConfig
    index: NameIndex
    originals: OriginalsReader
    _captions: dict[Split, dict[str, list[str]]] = field(default_factory=dict)
    _content_hashes: dict[str, str] = field(default_factory=dict)

    def rows(self, split: Split, notes: Notes) -> Iterator[Row]:
        """Yield a row per caption for training, and otherwise a row per source."""
        self._captions[split] = _captions_by_name(self.data, split, self.index, notes)
        for name, captions in self._captions[split].items():
            if split == "train":
                yield from ((name, caption, 0) for caption in captions)
            else:
                first_caption, *other_captions = filter(None, captions)
                yield name, first_caption, 0, *other_captions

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
    """The writer of a captioning corpus's feature vectors, which also computes their store keys."""

    text: LoadedText
    reader: CaptionReader
    originals: OriginalsReader
    allow_crop: bool
    """Whether pictures may be cropped to the encoder's input size."""
    inherited: VectorDescription | None
    """The description in the model of `start_from`, which a new dataset must keep."""

    @cached_property
    def names(self) -> dict[Split, list[str]]:
        """The file names in each split. Training comes first, so no test set shifts its indices."""
        splits: dict[Split, Iterable[tuple[str, ...]]] = {"train": self.text.training()}
        splits |= self.text.held_out
        return {split: [*dict.fromkeys(name for name, *_ in splits[split])] for split in splits}

    def features_key(self, split: Split) -> str:
        """Return the store key of a split's vectors, which hashes its files and the encoder."""
        contents = [(name, self.reader.dedup_key(name)) for name in self.names[split]]
        with error_context("data.image_encoder"):
            encoder = self.originals.fingerprint
        return f"features/{content_hash(FEATURES_VERSION, encoder, contents)}"

    def digest(self, split: Split) -> str:
        """Return a hash of the split's captions and of its features."""
        return content_hash(self.text.splits[split]["digest"], self.features_key(split))

    def write_source(self, folder: Path, vocabulary: Vocabulary) -> tuple[Source, dict[str, Any]]:
        """Write the listing, the encoder and the thumbnails into a dataset's folder.

        Return the `Source` that encodes file names as corpus entries, and keys for dataset.json.
        """
        originals = self.originals
        all_names = list(dict.fromkeys(name for names in self.names.values() for name in names))
        num_vectors = {name: originals.positions(self.reader.path(name)) for name in all_names}
        listing = {
            self.features_key(split): {name: num_vectors[name] for name in names}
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
        lengths = (
            (num_vectors[name], len(vocabulary.encode_one(caption)))
            for name, caption in self.text.training()
        )
        intercept, slope = _fit_length_model(*np.fromiter(lengths, "2f8").T)
        description = self.inherited or VectorDescription(
            width=originals.width,
            least_tokens=intercept,
            tokens_per_vector=slope,
            encoder_files=[path.name for path in originals.files],
            allow_crop=self.allow_crop,
        )
        reader = ZeroVectors(num_vectors.__getitem__, originals.width)
        source = VectorSource(reader, description.expected_length, all_names)
        return source, {"source": description.model_dump()}

    def write_features(self, split: Split, folder: Path, on_progress: ProgressCallback) -> None:
        """Encode one split's pictures, or copy its arrays, into an artefact's folder."""
        paths = list(map(self.reader.path, self.names[split]))
        for path in paths:  # fail on a bad file before any time is spent on encoding
            self.originals.check(path)

        def arrays() -> Iterator[Vectors]:
            for start in range(0, len(paths), ENCODING_BATCH_SIZE):
                on_progress(Progress(f"features of {split}", start, len(paths)))
                yield from self.originals.read(paths[start : start + ENCODING_BATCH_SIZE])
            on_progress(Progress(f"features of {split}", len(paths), len(paths)))

        write_vectors(folder, arrays())


def load_captions(data: DataConfig, start: InitialCaptioner | None = None) -> LoadedText:
    """Read and check a `data` section whose sources are pictures or arrays."""
    index = _index_source_files(data)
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
    pinned_digest = data.digests.get("train")
    if data.images and not inherited and pinned_digest not in (None, writer.digest("train")):
        # A recipe whose digests name cropped pictures gets those, to train the same weights.
        cropping_originals = open_originals(data.image_encoder, allow_crop=True)
        cropping_writer = replace(writer, originals=cropping_originals, allow_crop=True)
        if cropping_writer.digest("train") == pinned_digest:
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


def _fit_length_model(num_vectors: NDArray[Any], num_tokens: NDArray[Any]) -> tuple[float, float]:
    """Regress caption length on source length, and return the non-negative intercept and slope.

    The least-squares line is flat for pictures, and rises for speech. Rounding makes it the same on
    every machine.
    """
    centred = num_vectors - num_vectors.mean()
    slope = centred @ num_tokens / (centred @ centred or 1)
    slope = min(max(slope, 0), num_tokens.mean() / num_vectors.mean())
    intercept = max(num_tokens.mean() - slope * num_vectors.mean(), 0)
    return round(intercept, 6), round(slope, 9)
