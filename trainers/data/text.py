"""A recipe's corpora after loading and before encoding, and the store key of their dataset."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, Self

from trainers.caching import cached_property
from trainers.data import bleu_tokenizers
from trainers.data.checks import Notes
from trainers.data.lines import Pair, WrongEncoding
from trainers.data.settings import (
    UNKEYED_VOCAB_SAMPLE,
    BleuTokenizer,
    CorpusConfig,
    DataConfig,
    Split,
)
from trainers.data.sources.base import Source
from trainers.data.spool import Spool
from trainers.data.vocabulary import Vocabulary, VocabularySizeError, train_vocabulary
from trainers.data.words import Monolingual, PretrainedVectors
from trainers.errors import InputError
from trainers.files import content_hash
from trainers.progress import ProgressCallback

ENCODING_VERSION = 1

Builder = Callable[[Path, ProgressCallback], None]
"""A function that writes an artefact into a folder, and reports its progress."""
Examples = Sequence[tuple[str, ...]]
"""An evaluation set: each source, followed by its references."""
SourceWriter = Callable[[Path, Vocabulary], tuple[Source, dict[str, Any]]]
"""Writes the files of non-text sources, and returns their encoder and keys for dataset.json."""


class ExternalModel(Protocol):
    """A user-supplied teacher, or model to start from, whose files are stored with the dataset."""

    @property
    def vocabulary(self) -> Path | None:
        """The SentencePiece model that the student must share, or None if it need not."""

    @property
    def digest(self) -> str:
        """The content hash of the model."""

    def copy_into(self, folder: Path) -> dict[str, Any]:
        """Copy the model's files into a dataset's folder, and return keys for dataset.json."""


@dataclass
class LoadedText:
    """The checked contents of a recipe's data files, as `loading.load_text` returns them.

    The corpora are spooled, so iterating them never opens the user's files again.
    """

    data: DataConfig
    given: dict[str, ExternalModel]
    """The models that the user brought, under the roles `teacher` and `start`."""
    corpora: dict[str, Spool[Pair]] = field(default_factory=dict)
    """The pairs to encode: `train`, and any `distilled` and `pretrain.corpora.N`."""
    held_out: dict[Split, Examples] = field(default_factory=dict)
    """The validation set and the test sets."""
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The size, drop counts and digest of each entry of `corpora` and `held_out`."""
    digests: dict[str, str] = field(default_factory=dict)
    """The content hashes that an exported recipe pins in `data.digests`."""
    words: PretrainedVectors | Monolingual | None = None
    """The contents of `data.vectors` (word vectors) or of `data.monolingual`."""
    notes: Notes = field(default_factory=Notes)
    features: dict[str, Builder] = field(default_factory=dict)
    """The builders of the artefacts that hold non-text sources, by store key."""
    write_source: SourceWriter | None = None
    vocabulary_model: bytes | None = None
    """The vocabulary of `data.vocab_size` pieces, if `with_vocabulary` has already trained it."""

    @property
    def key(self) -> str:
        """The store key of the dataset that this text is encoded to."""
        vocab_size = None if self.vocab else self.data.vocab_size
        settings: list[object] = [vocab_size, self.data.max_length, self.bleu_tokenizer]
        if self.orders_vocabulary:
            settings.append("target pieces first")
        vocab_pairs = self._vocabulary_pairs(self.data.vocab_sample)
        if not self.vocab and vocab_pairs != self._vocabulary_pairs(UNKEYED_VOCAB_SAMPLE):
            settings.append({"vocabulary pairs": vocab_pairs})
        return f"datasets/{content_hash(ENCODING_VERSION, self.splits, self.digests, settings)}"

    @property
    def teacher(self) -> ExternalModel | None:
        return self.given.get("teacher")

    @property
    def vocab(self) -> Path | None:
        """The vocabulary file of a given model or of `data.vocab`; None if one is to be trained."""
        for model in self.given.values():
            if model.vocabulary:
                return model.vocabulary
        return self.data.vocab

    @property
    def orders_vocabulary(self) -> bool:
        """Whether a new vocabulary is ordered so that the output layer has only target tokens."""
        return self.data.target_output and self.data.is_text and not self.vocab

    @property
    def auxiliary(self) -> list[str]:
        """The names of the corpora for pre-training."""
        return [name for name in self.corpora if name.startswith("pretrain.")]

    @property
    def valid_references(self) -> list[str]:
        """The first reference of each validation source."""
        return [example[1] for example in self.held_out["valid"]]

    @cached_property
    def bleu_tokenizer(self) -> BleuTokenizer:
        """`data.bleu_tokenizer`, with `auto` resolved from the validation references."""
        if self.data.bleu_tokenizer == "auto":
            return bleu_tokenizers.choose_tokenizer(self.valid_references)
        return self.data.bleu_tokenizer

    def training(self) -> Iterator[Pair]:
        """Iterate over the training pairs."""
        return iter(self.corpora["train"])

    def vocabulary_sample(self) -> Iterator[str]:
        """Yield the sentences to train the vocabulary on.

        Each corpus gives about as many pairs: a large one is strided, and a small one repeated.
        """
        pairs_per_corpus = self._vocabulary_pairs(self.data.vocab_sample)
        for name in ("train", *self.auxiliary):
            corpus = self.corpora[name]
            stride = math.ceil(len(corpus) / pairs_per_corpus)
            repeats = max(round(pairs_per_corpus / len(corpus)), 1)
            for pair in islice(corpus, 0, None, stride):
                sentences = pair if self.data.is_text else pair[1:]
                yield from sentences * repeats

    def _vocabulary_pairs(self, max_pairs: int) -> int:
        """Return the number of pairs that each corpus gives to a sample of `max_pairs` in all."""
        sizes = [len(self.corpora[name]) for name in ("train", *self.auxiliary)]
        return min(max(sizes), max_pairs // len(sizes))

    def with_vocabulary(self, size: int) -> Self:
        """Return a copy whose `data.vocab_size` is `size`, or the nearest that the text can fill.

        Finding that out trains the vocabulary. The copy keeps it, so that encoding need not.
        """
        try:
            model = train_vocabulary(self.vocabulary_sample(), size)
        except VocabularySizeError as error:
            model = None
            size = error.nearest
        data = self.data.model_copy(update={"vocab_size": size})
        return replace(self, data=data, vocabulary_model=model)


@contextmanager
def error_context(key: str, section: type[CorpusConfig] | None = DataConfig) -> Iterator[None]:
    """Prefix the message of any InputError in the block with `key`, the setting at fault.

    `section` is the config class whose `encoding` setting applies to the files, if any does.
    """
    try:
        yield
    except InputError as error:
        if section and isinstance(error, WrongEncoding):
            remedy = f"Or set {section.KEY_PREFIX}encoding, such as to cp1252 or utf-16."
            raise InputError(f"{key}: {error} {remedy}") from None
        raise InputError(f"{key}: {error}") from None
