"""A recipe's files, read through and checked before anything is written."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, Literal, Protocol

from trainers.caching import cached_property
from trainers.data import bleu_tokenizers, checks, demo
from trainers.data.checks import Notes
from trainers.data.demo import DEMO
from trainers.data.holdout import sources_to_hold_out
from trainers.data.identification import SAMPLE_PAIRS, is_reversed
from trainers.data.lines import Pair, Row, WrongEncoding
from trainers.data.pairs import (
    drop_verse_ranges,
    kept,
    rows_of,
    summarised,
    with_references,
    wording,
    wordings,
)
from trainers.data.readers import read_side
from trainers.data.sample import sampled_sources
from trainers.data.sentences import normalised
from trainers.data.settings import BleuTokenizer, Data, Pairing, Split
from trainers.data.sources.base import TEXT, Source
from trainers.data.vocabulary import UNKNOWN, Vocabulary
from trainers.data.words import GivenVectors, Monolingual
from trainers.errors import InputError
from trainers.files import digest_of, name_of
from trainers.progress import Watcher

ENCODING_VERSION = 1
OVERLAP = "in_valid_or_test"
DIGESTED_KEYS = {"teacher": "teacher.path", "start": "start_from", "pretrain": "pretrain.corpora"}
VOCABULARY_SAMPLE = 500_000  # pairs; more would cost memory and change few merges

Builder = Callable[[Path, Watcher], None]
"""Fills a folder with an artefact, and says how far it has come."""


class GivenFiles(Protocol):
    """A teacher, or a model to start from, that the user has brought. It is kept with the data."""

    @property
    def vocabulary(self) -> Path | None:
        """The one that the student has to share with it."""

    @property
    def digest(self) -> str: ...

    def copy_into(self, folder: Path) -> dict[str, Any]:
        """Returns what the dataset's description has to say of it."""


class Text:
    """Raises InputError for what is wrong, and has `notes` of what may be."""

    def __init__(
        self,
        section: Data | Literal["demo"],
        teacher: GivenFiles | None = None,
        auxiliary: Sequence[Pairing] = (),
        start: GivenFiles | None = None,
    ) -> None:
        self.data = data = DEMO if section == "demo" else section
        self.notes = Notes()
        with blaming("data.bleu_tokenizer"):
            bleu_tokenizers.require_installed(data.bleu_tokenizer)
        self.splits: dict[str, dict[str, Any]] = {}
        self.held_out: dict[Split, Sequence[tuple[str, ...]]] = {}
        """Each source, with its references."""
        self._withheld: set[str] = set()
        self._held_sources: set[str] = set()
        """The `_identity` of each source of validation and test."""
        self._sampled: set[str] | None = None
        self._training_sample: list[Pair] = []
        """Evenly spaced pairs, to compare the direction of the other splits with."""
        self.teacher = teacher
        self.given = {name: own for name, own in (("teacher", teacher), ("start", start)) if own}
        self.vocab = next(filter(None, (own.vocabulary for own in self.given.values())), data.vocab)
        for split in ("valid", *data.test_splits):
            if data.corpora(split):
                with blaming(f"data.{split}"):
                    self._hold(split, [*map(with_references, self._rows(split, self.notes))])
        with blaming("data.train"):
            if not data.valid:
                self._hold("valid", self._withhold())
            self.bleu_tokenizer = self._tokenizer()
            if data.sample_tokens:
                self._sampled = sampled_sources(self.training(), data, self.bleu_tokenizer)
            self._check_training()
        self._check_directions()
        if data.distilled:
            with blaming("data.distilled"):
                self._check_distilled()
        with blaming("data.vocab"):
            self._check_references()
        self.digests = {name: self._digest(name) for name in self.splits}
        self.digests |= {"vocab": digest_of(self.vocab)} if self.vocab else {}
        self.digests |= {name: own.digest for name, own in self.given.items()}
        self.auxiliary = {f"pretrain.corpora.{n}": corpus for n, corpus in enumerate(auxiliary)}
        if auxiliary:
            self._check_auxiliary()
        self.words = self._read_words()
        self.digests |= {self.words.key: self.words.digest} if self.words else {}
        self._check_digests()

    @property
    def key(self) -> str:
        data = self.data
        settings = None if self.vocab else data.vocab_size, data.max_length, self.bleu_tokenizer
        return f"datasets/{name_of(ENCODING_VERSION, self.splits, self.digests, settings)}"

    @property
    def features(self) -> dict[str, Builder]:
        """The artefacts that its sources are kept in, by key. Text is in the dataset itself."""
        return {}

    def write_source(self, folder: Path, vocabulary: Vocabulary) -> tuple[Source, dict[str, Any]]:
        """Returns what encodes the sources, and what the dataset's description says of it."""
        return TEXT, {}

    def training(self) -> Iterator[Pair]:
        return kept(self._rows("train"), self._unfit_to_train, Counter())

    def distilled(self) -> Iterator[Pair]:
        """The training sources, each with its translation from `data.distilled`."""
        return kept(self._translated(), self._unfit_to_train, Counter())

    def auxiliary_pairs(self, name: str) -> Iterator[Pair]:
        rows = self._normalised(rows_of(self.auxiliary[name], "train"))
        return kept(rows, self._unfit_to_pretrain, Counter())

    def vocabulary_sample(self) -> Iterator[str]:
        """Each corpus gives as many pairs: a large one's are spaced out, a small one's repeated."""
        readers = {"train": self.training} | {
            n: partial(self.auxiliary_pairs, n) for n in self.auxiliary
        }
        sizes = {name: self.splits[name]["pairs"] for name in readers}
        share = min(max(sizes.values()), VOCABULARY_SAMPLE // len(sizes))
        for name, read in readers.items():
            stride, repeats = -(-sizes[name] // share), max(round(share / sizes[name]), 1)
            yield from (side for pair in islice(read(), 0, None, stride) for side in pair * repeats)

    def _rows(self, split: Split, notes: Notes | None = None) -> Iterator[Row]:
        if self.data is DEMO:
            return ((*pair, line) for line, pair in enumerate(demo.demo_pairs(split), 1))
        rows = rows_of(self.data, split, notes)
        return self._normalised(rows) if split == "train" else rows  # translating does the others

    def _identity(self, source: str) -> str:
        """Equal for two sources that must not be on both sides of a split."""
        return wording(source)

    def _digest(self, split: str) -> str:
        return str(self.splits[split]["digest"])

    def _normalised(self, rows: Iterator[Row]) -> Iterator[Row]:
        if not self.data.normalise:
            return rows
        return ((row[0] and normalised(row[0]), *row[1:]) for row in rows)

    def _tokenizer(self) -> BleuTokenizer:
        if self.data.bleu_tokenizer != "auto":
            return self.data.bleu_tokenizer
        return bleu_tokenizers.suited_to([pair[1] for pair in self.held_out["valid"]])

    def _unfit_to_train(self, pair: Pair) -> str | None:
        if pair[0] in self._withheld:
            return "held_out"
        if self.data.drop_overlap and self._identity(pair[0]) in self._held_sources:
            return OVERLAP
        return None if self._sampled is None or pair[0] in self._sampled else "not_sampled"

    def _unfit_to_pretrain(self, pair: Pair) -> str | None:
        return None if self._reserved.isdisjoint(map(wording, pair)) else "sampled_or_held_out"

    @cached_property
    def _reserved(self) -> set[str]:
        """The sentences that no auxiliary corpus may have: corpora often share their English."""
        sample = self.training() if self._sampled else ()
        return wordings(chain(sample, *self.held_out.values()))

    def _read_words(self) -> GivenVectors | Monolingual | None:
        if self.data.vectors:
            with blaming("data.vectors", None):
                return GivenVectors(self.data.vectors)
        if self.data.monolingual:
            with blaming("data.monolingual"):
                return Monolingual(self.data, wordings(chain(*self.held_out.values())), self.notes)
        return None

    def _translated(self) -> Iterator[Row]:
        path, encoding = Path(self.data.distilled or ""), self.data.encoding
        # The file translates each verse alone, so none of its lines fits a joined source.
        rows = drop_verse_ranges(self._rows("train"))
        for row, written in zip_longest(rows, read_side(path, encoding)):
            if row and written:
                yield row[0], written.text, written.line
            elif row or written.text:
                lines = sum(1 for _ in read_side(path, encoding))
                raise InputError(
                    f"{path} has {lines:,} lines, but data.train has "
                    f"{sum(1 for _ in self._rows('train')):,} pairs. It needs a translation of "
                    "each source, in order, those of empty pairs included."
                )

    def _withhold(self) -> Sequence[tuple[str, ...]]:
        sources = sources_to_hold_out(source for source, _ in self.training())
        pairs = list(dict.fromkeys(pair for pair in self.training() if pair[0] in sources))
        self._withheld = sources
        return pairs

    def _hold(self, split: Split, pairs: Sequence[tuple[str, ...]]) -> None:
        self.held_out[split] = pairs
        self._held_sources |= {self._identity(pair[0]) for pair in pairs}
        self.splits[split] = summarised(pairs, Counter())

    def _check_training(self) -> None:
        seen, dropped = 0, Counter[str]()

        def pairs() -> Iterator[Pair]:
            nonlocal seen
            usable = kept(self._rows("train", self.notes), self._unfit_to_train, dropped)
            for pair in _sampling(usable, self._training_sample):
                seen += not self.data.drop_overlap and self._identity(pair[0]) in self._held_sources
                yield pair

        if (first := next(fit := pairs(), None)) is None and dropped[OVERLAP]:
            raise InputError(
                "Each of its sources is in validation or test too, so none is left to train on. "
                "Give those other text, or leave data.valid out."
            )
        all_pairs = chain([first], fit) if first else fit
        self.splits = {"train": summarised(all_pairs, dropped)} | self.splits
        if self._sampled and not dropped["not_sampled"]:
            self.notes.warn("data.sample_tokens takes in the whole of data.train.")
        if count := dropped[OVERLAP]:
            self.notes.examples.append(
                f"data.train: {count:,} of its pairs have a source that is in validation or test "
                "too, and are left out."
            )
        if seen:
            self.notes.warn(
                f"data.train: {seen:,} of its pairs have a source that is in validation or test "
                "too, which flatters the scores. data.drop_overlap: true leaves them out."
            )

    def _check_directions(self) -> None:
        for split, rows in self.held_out.items():
            if is_reversed([(row[0], row[1]) for row in rows], self._training_sample):
                raise InputError(
                    f"data.{split}: its sources look like the targets of data.train, and its "
                    "targets like the sources. Swap the sides of whichever is wrong, or give each "
                    f"table a header with {self.data.source} and {self.data.target}."
                )

    def _check_distilled(self) -> None:
        dropped = Counter[str]()
        rows = checks.checked(self._translated(), self.data.distilled, self.notes.warn)
        self.splits["distilled"] = summarised(kept(rows, self._unfit_to_train, dropped), dropped)

    def _check_auxiliary(self) -> None:
        for name, corpus in self.auxiliary.items():
            rows, dropped = self._normalised(rows_of(corpus, "train", self.notes)), Counter[str]()
            with blaming(name, Pairing):
                self.splits[name] = summarised(
                    kept(rows, self._unfit_to_pretrain, dropped), dropped
                )
        self.digests["pretrain"] = name_of([self.splits[name]["digest"] for name in self.auxiliary])

    def _check_references(self) -> None:
        references = [pair[1] for pair in self.held_out["valid"]]
        remedy = "set data.bleu_tokenizer to {}"
        if warning := bleu_tokenizers.incomparable(references, self.bleu_tokenizer, remedy):
            self.notes.warn(warning)
        if self.vocab:
            encoded = Vocabulary(self.vocab).encode(references)
            if count := sum(UNKNOWN in tokens for tokens in encoded):
                self.notes.warn(
                    f"{self.vocab} cannot spell {count:,} of the {len(references):,} references."
                )

    def _check_digests(self) -> None:
        for name, digest in self.data.digests.items():
            if self.digests.get(name, digest) != digest:
                key = DIGESTED_KEYS.get(name)
                raise InputError(
                    f"{key or f'data.{name}'}: this is not what the recipe was exported with. "
                    "Restore it, or to train on it as it is now, add --set data.digests=null."
                )


def _sampling(pairs: Iterator[Pair], sample: list[Pair]) -> Iterator[Pair]:
    """Yield the pairs, and keep up to twice SAMPLE_PAIRS of them, evenly spaced, in `sample`."""
    stride = 1
    for index, pair in enumerate(pairs):
        if index % stride == 0:
            sample.append(pair)
        if len(sample) > 2 * SAMPLE_PAIRS:
            del sample[1::2]
            stride *= 2
        yield pair


@contextmanager
def blaming(key: str, section: type[Pairing] | None = Data) -> Iterator[None]:
    """Put any fault down to this key. `section` has the `encoding` of its files, if any does."""
    try:
        yield
    except InputError as error:
        if section and isinstance(error, WrongEncoding):
            remedy = f"Or set {section.KEY_PREFIX}encoding, such as to cp1252 or utf-16."
            raise InputError(f"{key}: {error} {remedy}") from None
        raise InputError(f"{key}: {error}") from None
