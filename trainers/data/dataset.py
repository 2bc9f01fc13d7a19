"""Encoding of a recipe's data into the artefact store, and the `Dataset` that reads it back.

Once a dataset is prepared, training needs only the store, and not the user's files.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile

import numpy as np

from trainers.caching import cached_property
from trainers.data.corpus import SOURCE, TARGET, Corpus, Ints, write_corpus
from trainers.data.languages import language_code
from trainers.data.lines import Pair
from trainers.data.profiling import profile_corpus
from trainers.data.settings import (
    DEFAULT_VOCAB_SIZE,
    READER_VERSION,
    START_FILE,
    BleuTokenizer,
    DataConfig,
    Split,
)
from trainers.data.sources.base import TEXT_SOURCE, Source, TokenSource, VectorDescription
from trainers.data.sources.vectors import LISTING_FILE, THUMBNAILS_FILE, StoredVectors, VectorSource
from trainers.data.spool import Spool, batched
from trainers.data.text import Builder, LoadedText
from trainers.data.vocabulary import (
    VOCABULARY_FILE,
    Vocabulary,
    train_adjusted_vocabulary,
    train_vocabulary,
    with_target_pieces_first,
)
from trainers.data.words import words_file_path
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256, read_json, write_json
from trainers.progress import Progress, ProgressCallback, ignore_progress
from trainers.store import Store
from trainers.text.profile import CorpusProfile

PAIRS_PER_CHUNK = 10_000
MAX_PROFILE_TOKENS = 1_500_000
"""The target tokens in the sample from which a corpus's profile is measured."""
DISTILLED_PREFIX = "distilled-"
MIN_REPEAT_RATE = 0.01
"""The fraction of a word's occurrences that must be repeats for those to count as deliberate."""

_profiles: dict[tuple[str, str], CorpusProfile] = {}
"""The profiles that this process has measured. A worker opens its dataset anew for each job."""


class Dataset:
    """Encoded corpora, their vocabulary and the evaluation sets, in the artefact store at `key`.

    The folder also holds any teacher, initial weights and distilled targets that the user supplied.
    """

    def __init__(self, store: Store, key: str) -> None:
        self.key = key
        self._store = store
        self.folder = store.get(key)
        description = _upgrade_description(read_json(self.folder / "dataset.json"), self.folder)
        self.splits: dict[str, dict[str, Any]] = description["splits"]
        """The pair count, drop counts and digest of each split."""
        self.digests: dict[str, str] = description["digests"]
        self.max_length: int = description["max_length"]
        self.bleu_tokenizer: BleuTokenizer = description["bleu_tokenizer"]
        self.source_language: str = description["source_language"]
        """The source's ISO 639 code; empty in a dataset from a release that did not record it."""
        self.is_reproducible: bool = description["is_reproducible"]
        """Whether the current readers are sure to make the same dataset from the same files."""
        self.requested_vocab_size: int = description["vocab_size"]
        """`data.vocab_size`, which the size of `vocabulary` may differ from."""
        self.teacher_config: dict[str, Any] | None = description["teacher"]
        self.hugging_face_files = [self.folder / name for name in description["hugging_face"]]
        """The files of a teacher from Hugging Face."""
        self.initial_weight_digests: dict[str, str] = description["starts"]
        """The hashes of the weights from `start_from`, by role: `student` or `teacher`."""
        source = description["source"]
        self.vectors = VectorDescription.model_validate(source) if source else None
        """The description of sources that are feature vectors; None for text."""
        self._derived_corpora: dict[Path, Corpus] = {}

    @cached_property
    def source(self) -> Source:
        """The encoder of the source side: text, or the stored feature vectors."""
        if not self.vectors:
            return TokenSource(lambda: self.profile)
        listing = read_json(self.folder / LISTING_FILE)
        stored = StoredVectors(self._store, listing["features"], self.vectors.width)
        return VectorSource(stored, self.vectors.expected_length, listing["names"])

    @property
    def profile(self) -> CorpusProfile:
        """The statistics of the training text that translation's preprocessing uses."""
        identity = self.key, self.source_language
        if identity not in _profiles:
            _profiles[identity] = self._measure_profile()
        return _profiles[identity]

    def _measure_profile(self) -> CorpusProfile:
        corpus = self.corpus
        max_pairs = MAX_PROFILE_TOKENS * len(corpus) // corpus.target_tokens
        indices = corpus.strided_indices(max_pairs).tolist()
        sources, targets = (
            self.vocabulary.decode(corpus.sentence(index, side) for index in indices)
            for side in (SOURCE, TARGET)
        )
        pairs = list(zip(sources, targets, strict=True))
        return profile_corpus(pairs, self.source_language, self.bleu_tokenizer == "none")

    @cached_property
    def distillation_indices(self) -> Ints:
        """The indices of the training pairs whose sources the teacher translates."""
        return self.corpus.distillation_indices()

    def thumbnail(self, index: int) -> bytes | None:
        """Return a small JPEG of the validation source at `index`, or None if it is no picture."""
        if not (self.vectors and self.vectors.encoder_files):
            return None
        with ZipFile(self.folder / THUMBNAILS_FILE) as thumbnails:
            return thumbnails.read(f"{index}.jpg")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.folder / VOCABULARY_FILE)

    @cached_property
    def corpus(self) -> Corpus:
        """The training corpus, with its original targets."""
        return Corpus(self.folder, source=self.source)

    @cached_property
    def distilled(self) -> Corpus:
        """The training sources with the translations that the user gave in `data.distilled`."""
        return Corpus(self.folder, DISTILLED_PREFIX)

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
        """A hash that is equal for two datasets that differ at most in their test sets."""
        digests = {
            name: digest for name, digest in self.digests.items() if name not in self.test_splits
        }
        return content_hash(digests, self._vocabulary_digest, self.max_length, self.bleu_tokenizer)

    def start_file(self, role: str) -> Path:
        """Return the path of the initial weights of the `student` or of the `teacher`."""
        return self.folder / START_FILE.format(role)

    def monolingual_file(self, language: str) -> Path:
        return words_file_path(self.folder, language, "txt")

    def monolingual(self, language: str, start: int, num_bytes: int) -> list[list[int]]:
        """Encode the monolingual sentences that begin in a byte range, dropping over-long ones."""
        lines = []
        with self.monolingual_file(language).open("rb") as file:
            if start:  # skip the end of a line that began before the range
                file.seek(start - 1)
                file.readline()
            while file.tell() < start + num_bytes and (line := file.readline()):
                lines.append(line.decode().removesuffix("\n"))
        encoded = self.vocabulary.encode(lines)
        return [tokens for tokens in encoded if len(tokens) <= self.max_length]

    def corpus_in(self, folder: Path) -> Corpus:
        """Open and cache a corpus that was derived from this dataset, such as by distillation."""
        if folder not in self._derived_corpora:
            self._derived_corpora[folder] = Corpus(folder, source=self.source)
        return self._derived_corpora[folder]

    def digest_with_vocabulary(self, corpora: Iterable[Corpus]) -> str:
        """Return a hash of the corpora and of the vocabulary that gives their ids meaning."""
        digests = [corpus.digest for corpus in corpora]
        if not self.source.is_text:  # a corpus holds only the ids of vectors, not their values
            digests.append(self.digests["train"])
        return content_hash(self._vocabulary_digest, *digests)

    @cached_property
    def _vocabulary_digest(self) -> str:
        return file_sha256(self.folder / VOCABULARY_FILE)

    def length_ratio(self, setting: float | Literal["auto"]) -> float:
        """Resolve a target-to-source length ratio, where `auto` means the training corpus's."""
        return self.corpus.length_ratio if setting == "auto" else setting

    def held_out(self, split: Split) -> tuple[list[str], list[list[str]]]:
        """Return the sources of `valid` or of a test set, and each source's references."""
        examples = read_json(self.folder / f"{split}.json")
        return [example[0] for example in examples], [example[1:] for example in examples]

    @cached_property
    def valid_tokens(self) -> int:
        """The number of tokens in the validation set's first references."""
        first_references = [references[0] for references in self.held_out("valid")[1]]
        return sum(map(len, self.vocabulary.encode(first_references)))

    @cached_property
    def length_ratio_p99(self) -> float:
        """The 99th percentile of target over source length, in the corpus where it is highest."""
        corpora = [self.corpus, self.distilled] if "distilled" in self.splits else [self.corpus]
        return max(corpus.length_ratio_p99() for corpus in corpora)

    @cached_property
    def repeatable_tokens(self) -> list[int]:
        """The ids of the tokens that follow themselves in the targets, so decoding keeps repeats.

        A whole word or a punctuation mark must repeat often, since typing errors double those too.
        For a piece inside a word, once is enough.
        """
        pieces = self.vocabulary.pieces()
        counts, repeats = self.corpus.target_counts(len(pieces))
        min_rates = [0 if piece[:1].isalpha() else MIN_REPEAT_RATE for piece in pieces]
        return np.flatnonzero(repeats > min_rates * counts).tolist()


def _upgrade_description(stored: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Turn the dataset.json of any release into the current form, with every key present."""
    defaults = {
        "reader_version": 1,
        "hugging_face": [],
        "starts": {},
        "source": None,
        "source_language": "",
    }
    description: dict[str, Any] = defaults | stored
    if "vocab_size" not in description:  # the requested size was then never adjusted
        description["vocab_size"] = len(Vocabulary(folder / VOCABULARY_FILE))
    description["is_reproducible"] = description["reader_version"] >= READER_VERSION
    return description


def artefact_builders(text: LoadedText) -> dict[str, Builder]:
    """Return the functions that write the dataset and any feature vectors, by store key."""
    return {text.key: partial(_write_dataset, text)} | text.features


def prepare(
    text: LoadedText, store: Store, on_progress: ProgressCallback = ignore_progress
) -> Dataset:
    """Encode the text into the store, unless it is already there, and open the dataset."""
    for key, build in artefact_builders(text).items():
        store.ensure(key, lambda folder: build(folder, on_progress))  # noqa: B023 (called at once)
    return Dataset(store, text.key)


def find_exported_dataset(data: DataConfig, store: Store) -> Dataset | None:
    """Find a stored dataset that matches an exported recipe's `data.digests`.

    Only a dataset from an older reader qualifies, since re-reading its files may give other pairs.
    """
    if not data.digests:
        return None
    for name in store.names("datasets"):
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


def _write_dataset(text: LoadedText, folder: Path, on_progress: ProgressCallback) -> None:
    """Write a dataset's folder: the vocabulary, the encoded corpora and dataset.json."""
    data = text.data
    text.notes.log_infos()  # here, so that a corpus which is already stored is not shown again
    on_progress(Progress("prepare", 0, len(text.corpora["train"])))
    (folder / VOCABULARY_FILE).write_bytes(_vocabulary_model(text))
    vocabulary = Vocabulary(folder / VOCABULARY_FILE)
    source, description = (
        text.write_source(folder, vocabulary) if text.write_source else (TEXT_SOURCE, {})
    )
    splits = deepcopy(text.splits)
    for name, pairs in text.corpora.items():
        encoded = _encode_pairs(pairs, source, vocabulary, on_progress)
        short_pairs = (pair for pair in encoded if max(map(len, pair)) <= data.max_length)
        num_pairs = write_corpus(folder, short_pairs, "" if name == "train" else f"{name}-")
        if not num_pairs:
            key = name if name in text.auxiliary else f"data.{name}"
            raise InputError(
                f"data.max_length is {data.max_length}, and every pair of {key} has more "
                "tokens. Raise it, or put one sentence on each line."
            )
        if num_pairs < len(pairs):
            splits[name]["pairs"] = num_pairs
            splits[name]["dropped"]["too_long"] = len(pairs) - num_pairs
    for split, examples in text.held_out.items():
        write_json(folder / f"{split}.json", examples)
    if text.words:
        text.words.write(folder)
    description |= data.model_dump(include={"max_length", "vocab_size"}) | {
        "bleu_tokenizer": text.bleu_tokenizer,
        "source_language": language_code(data.source),
        "splits": splits,
        "digests": text.digests,
        "teacher": None,
        "reader_version": READER_VERSION,
    }
    for model in text.given.values():
        description |= model.copy_into(folder)
    write_json(folder / "dataset.json", description)


def _vocabulary_model(text: LoadedText) -> bytes:
    """Return the SentencePiece model: a given one, one trained earlier, or else a new one."""
    if text.vocab:
        return text.vocab.read_bytes()
    size = text.data.vocab_size
    train = train_adjusted_vocabulary if size == DEFAULT_VOCAB_SIZE else train_vocabulary
    model = text.vocabulary_model or train(text.vocabulary_sample(), size)
    if not text.orders_vocabulary:
        return model
    return with_target_pieces_first(model, islice(text.vocabulary_sample(), 1, None, 2))


def _encode_pairs(
    pairs: Spool[Pair], source: Source, vocabulary: Vocabulary, on_progress: ProgressCallback
) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the source ids and target ids of each pair, reporting progress after each chunk."""
    num_encoded = 0
    for chunk in batched(pairs, PAIRS_PER_CHUNK):
        sources, targets = zip(*chunk, strict=True)
        source_ids = source.encode(sources, vocabulary)
        yield from zip(source_ids, vocabulary.encode_targets(targets), strict=True)
        num_encoded += len(chunk)
        on_progress(Progress("prepare", num_encoded, len(pairs)))
