"""A recipe's data, encoded once. From here on, only the store is needed."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile

import numpy as np

from trainers.caching import cached_property
from trainers.data.corpus import Corpus, Ints, write_corpus
from trainers.data.lines import Pair
from trainers.data.settings import (
    DEFAULT_VOCAB_SIZE,
    READER_VERSION,
    START_FILE,
    BleuTokenizer,
    DataConfig,
    Split,
)
from trainers.data.sources.base import TEXT_SOURCE, Source, VectorDescription
from trainers.data.sources.vectors import LISTING_FILE, THUMBNAILS_FILE, StoredVectors, VectorSource
from trainers.data.spool import Spool, batched
from trainers.data.text import Builder, LoadedText
from trainers.data.vocabulary import (
    VOCABULARY_FILE,
    Vocabulary,
    train_adjusted_vocabulary,
    train_vocabulary,
)
from trainers.data.words import stored_file
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256, read_json, write_json
from trainers.progress import Progress, ProgressCallback, ignore_progress
from trainers.store import Store

CHUNK = 10_000
DISTILLED = "distilled-"
MEANT_SHARE = 0.01


class Dataset:
    """Prepared data in the store, with the teacher and the translations that the user brought."""

    def __init__(self, store: Store, key: str) -> None:
        self.key, self._store = key, store
        self.folder = store.get(key)
        description = _upgrade_description(read_json(self.folder / "dataset.json"), self.folder)
        self.splits: dict[str, dict[str, Any]] = description["splits"]
        self.digests: dict[str, str] = description["digests"]
        self.max_length: int = description["max_length"]
        self.bleu_tokenizer: BleuTokenizer = description["bleu_tokenizer"]
        self.is_reproducible: bool = description["is_reproducible"]
        """Whether the current readers are sure to make the same dataset from the same files."""
        self.requested_vocab_size: int = description["vocab_size"]
        """`data.vocab_size`, which the size of `vocabulary` may differ from."""
        self.teacher_config: dict[str, Any] | None = description["teacher"]
        self.hugging_face_files = [self.folder / name for name in description["hugging_face"]]
        """The files of a teacher from Hugging Face."""
        self.initial_weight_digests: dict[str, str] = description["starts"]
        """Under `start_from`, the digests of the first weights of `student` and `teacher`."""
        source = description["source"]
        self.vectors = VectorDescription.model_validate(source) if source else None
        self._derived: dict[Path, Corpus] = {}

    @cached_property
    def source(self) -> Source:
        if not self.vectors:
            return TEXT_SOURCE
        listing = read_json(self.folder / LISTING_FILE)
        stored = StoredVectors(self._store, listing["features"], self.vectors.width)
        return VectorSource(stored, self.vectors.expected_length, listing["names"])

    @cached_property
    def distillation_indices(self) -> Ints:
        return self.corpus.distillation_indices()

    def thumbnail(self, place: int) -> bytes | None:
        """A small JPEG of that source of the validation set, if it is a picture."""
        if not (self.vectors and self.vectors.encoder_files):
            return None
        with ZipFile(self.folder / THUMBNAILS_FILE) as thumbnails:
            return thumbnails.read(f"{place}.jpg")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.folder / VOCABULARY_FILE)

    @cached_property
    def corpus(self) -> Corpus:
        return Corpus(self.folder, source=self.source)

    @cached_property
    def distilled(self) -> Corpus:
        return Corpus(self.folder, DISTILLED)

    @cached_property
    def auxiliary(self) -> list[Corpus]:
        """The corpora of other languages, for pre-training."""
        names = (name for name in self.splits if name.startswith("pretrain."))
        return [Corpus(self.folder, f"{name}-") for name in names]

    @property
    def test_splits(self) -> list[Split]:
        return [name for name in self.splits if name.partition(".")[0] == "test"]

    @cached_property
    def training_fingerprint(self) -> str:
        """Equal for two datasets that differ at most in their test sets."""
        digests = {name: own for name, own in self.digests.items() if name not in self.test_splits}
        return content_hash(digests, self._vocabulary_digest, self.max_length, self.bleu_tokenizer)

    def start_file(self, role: str) -> Path:
        return self.folder / START_FILE.format(role)

    def monolingual_file(self, language: str) -> Path:
        return stored_file(self.folder, language, "txt")

    def monolingual(self, language: str, start: int, size: int) -> list[list[int]]:
        """The sentences that begin in these bytes of the language's text, less the over-long."""
        lines = []
        with self.monolingual_file(language).open("rb") as file:
            if start:
                file.seek(start - 1)
                file.readline()
            while file.tell() < start + size and (line := file.readline()):
                lines.append(line.decode().removesuffix("\n"))
        return [own for own in self.vocabulary.encode(lines) if len(own) <= self.max_length]

    def corpus_in(self, folder: Path) -> Corpus:
        """A corpus that was made from this one, such as by distillation."""
        if folder not in self._derived:
            self._derived[folder] = Corpus(folder, source=self.source)
        return self._derived[folder]

    def digest_with_vocabulary(self, corpora: Iterable[Corpus]) -> str:
        """A corpus has only the numbers of sources that are vectors, so their digest is added."""
        vectors = [] if self.source.is_text else [self.digests["train"]]
        return content_hash(
            self._vocabulary_digest, *(corpus.digest for corpus in corpora), *vectors
        )

    @cached_property
    def _vocabulary_digest(self) -> str:
        return file_sha256(self.folder / VOCABULARY_FILE)

    def length_ratio(self, asked: float | Literal["auto"]) -> float:
        return self.corpus.length_ratio if asked == "auto" else asked

    def held_out(self, split: Split) -> tuple[list[str], list[list[str]]]:
        """The sources of `valid` or of a test set, and the references of each."""
        pairs = read_json(self.folder / f"{split}.json")
        return [pair[0] for pair in pairs], [pair[1:] for pair in pairs]

    @cached_property
    def valid_tokens(self) -> int:
        first_references = [references[0] for references in self.held_out("valid")[1]]
        return sum(map(len, self.vocabulary.encode(first_references)))

    @cached_property
    def length_ratio_p99(self) -> float:
        """`Corpus.length_ratio_p99`, of the targets that a student may be trained on."""
        given = [self.distilled] if "distilled" in self.splits else []
        return max(corpus.length_ratio_p99() for corpus in (self.corpus, *given))

    @cached_property
    def repeatable_tokens(self) -> list[int]:
        """The tokens that the training targets really repeat, which `dedup` leaves.

        A whole word or a mark must repeat often, since typing errors double those too. For any
        other piece, once is enough.
        """
        pieces = self.vocabulary.pieces()
        counts, doubles = self.corpus.target_counts(len(pieces))
        least = [0 if piece[:1].isalpha() else MEANT_SHARE for piece in pieces] * counts
        return np.flatnonzero(doubles > least).tolist()


def _upgrade_description(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Turn the dataset.json of any release into the current form, with every key present."""
    defaults = {"reader_version": 1, "hugging_face": [], "starts": {}, "source": None}
    description: dict[str, Any] = defaults | stored
    if "vocab_size" not in description:  # the requested size was then never adjusted
        description["vocab_size"] = len(Vocabulary(folder / VOCABULARY_FILE))
    description["is_reproducible"] = description["reader_version"] >= READER_VERSION
    return description


def artefact_builders(text: LoadedText) -> dict[str, Builder]:
    """All that the store must have of a corpus, by key."""
    return {text.key: partial(encode, text)} | text.features


def prepare(text: LoadedText, store: Store, watch: ProgressCallback = ignore_progress) -> Dataset:
    for key, build in artefact_builders(text).items():
        store.ensure(key, lambda folder: build(folder, watch))  # noqa: B023 (called at once)
    return Dataset(store, text.key)


def find_exported_dataset(data: DataConfig, store: Store) -> Dataset | None:
    """Find the stored dataset that `data.digests` names, if its files may no longer give it."""
    for name in store.names("datasets") if data.digests else ():
        dataset = Dataset(store, f"datasets/{name}")
        has_given_vocabulary = dataset.teacher_config or data.vocab
        if (
            not dataset.is_reproducible
            and (dataset.digests, dataset.max_length) == (data.digests, data.max_length)
            and data.bleu_tokenizer in ("auto", dataset.bleu_tokenizer)
            and (has_given_vocabulary or dataset.requested_vocab_size == data.vocab_size)
        ):
            return dataset
    return None


def encode(text: LoadedText, folder: Path, watch: ProgressCallback) -> None:
    """Write a dataset's folder: the vocabulary, the encoded corpora and dataset.json."""
    data = text.data
    watch(Progress("prepare", 0, len(text.corpora["train"])))
    (folder / VOCABULARY_FILE).write_bytes(_vocabulary_model(text))
    vocabulary = Vocabulary(folder / VOCABULARY_FILE)
    source, description = (
        text.write_source(folder, vocabulary) if text.write_source else (TEXT_SOURCE, {})
    )
    splits = deepcopy(text.splits)
    for name, pairs in text.corpora.items():
        encoded = _encode_pairs(pairs, source, vocabulary, watch)
        fitting = (pair for pair in encoded if max(map(len, pair)) <= data.max_length)
        count = write_corpus(folder, fitting, "" if name == "train" else f"{name}-")
        if not count:
            key = name if name in text.auxiliary else f"data.{name}"
            raise InputError(
                f"data.max_length is {data.max_length}, and every pair of {key} has more "
                "tokens. Raise it, or put one sentence on each line."
            )
        if count < len(pairs):
            splits[name]["pairs"] = count
            splits[name]["dropped"]["too_long"] = len(pairs) - count
    for split, examples in text.held_out.items():
        write_json(folder / f"{split}.json", examples)
    if text.words:
        text.words.write(folder)
    description |= data.model_dump(include={"max_length", "vocab_size"}) | {
        "bleu_tokenizer": text.bleu_tokenizer,
        "splits": splits,
        "digests": text.digests,
        "teacher": None,
        "reader_version": READER_VERSION,
    }
    for given in text.given.values():
        description |= given.copy_into(folder)
    write_json(folder / "dataset.json", description)


def _vocabulary_model(text: LoadedText) -> bytes:
    """Return the SentencePiece model: a given one, one trained earlier, or else a new one."""
    if text.vocab:
        return text.vocab.read_bytes()
    size = text.data.vocab_size
    train = train_adjusted_vocabulary if size == DEFAULT_VOCAB_SIZE else train_vocabulary
    return text.vocabulary_model or train(text.vocabulary_sample(), size)


def _encode_pairs(
    pairs: Spool[Pair], source: Source, vocabulary: Vocabulary, watch: ProgressCallback
) -> Iterator[tuple[list[int], list[int]]]:
    done = 0
    for chunk in batched(pairs, CHUNK):
        sources, targets = zip(*chunk, strict=True)
        yield from zip(source.encode(sources, vocabulary), vocabulary.encode(targets), strict=True)
        done += len(chunk)
        watch(Progress("prepare", done, len(pairs)))
