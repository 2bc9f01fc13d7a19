"""Loading of a recipe's corpora into a `LoadedText`. Each file is parsed and normalised once.

A `Row` is (source, target, line number, *further references), and a `Spool` is a sequence that is
buffered in a temporary file.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Literal, Protocol

from trainers.data import bleu_tokenizers, checks
from trainers.data.checks import Notes
from trainers.data.demo import DEMO, demo_pairs
from trainers.data.lines import Pair, Row, buffering_pipes
from trainers.data.pairs import (
    dedup_key,
    dedup_keys,
    drop_verse_ranges,
    filter_pairs,
    read_split,
    row_to_example,
    summarise_pairs,
)
from trainers.data.readers import read_side
from trainers.data.settings import CorpusConfig, DataConfig, Split
from trainers.data.splits import OVERLAP, TrainingFilter, sample_sources, sources_to_hold_out
from trainers.data.spool import Spool, spool
from trainers.data.text import Examples, ExternalModel, LoadedText, error_context
from trainers.data.words import load_monolingual, load_vectors
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256
from trainers.text.normalisation import normalise_text


class SplitReader(Protocol):
    """A reader of the splits of one kind of source, such as sentences or pictures."""

    def rows(self, split: Split, notes: Notes) -> Iterable[Row]:
        """Read and check one split. It is called once for each."""

    def dedup_key(self, source: str) -> str:
        """Return a key that is equal for sources that must not be in two splits."""

    def validation_examples(self, pairs: Sequence[Pair]) -> Examples:
        """Turn the pairs that were held out of training into a validation set."""


@dataclass(frozen=True)
class SentenceReader:
    """The `SplitReader` of parallel text."""

    data: DataConfig

    def rows(self, split: Split, notes: Notes) -> Iterable[Row]:
        if self.data is DEMO:
            return ((*pair, line) for line, pair in enumerate(demo_pairs(split), 1))
        rows = read_split(self.data, split, notes)
        # The sources of the other splits are normalised when they are translated.
        return _normalise_sources(rows, self.data) if split == "train" else rows

    def dedup_key(self, source: str) -> str:
        return dedup_key(source)

    def validation_examples(self, pairs: Sequence[Pair]) -> Examples:
        return pairs


def load_text(
    section: DataConfig | Literal["demo"],
    teacher: ExternalModel | None = None,
    auxiliary: Sequence[CorpusConfig] = (),
    start: ExternalModel | None = None,
) -> LoadedText:
    """Read and check the parallel text of a `data` section, and any corpora for pre-training.

    `teacher` and `start` are the models that `teacher.path` and `start_from` name. A definite fault
    raises InputError. A suspected one is a warning in the result's `notes`.
    """
    data = DEMO if section == "demo" else section
    text = load_corpora(data, SentenceReader(data), teacher, auxiliary, start)
    checks.require_digests(data.digests, text.digests)
    return text


@buffering_pipes()
def load_corpora(
    data: DataConfig,
    reader: SplitReader,
    teacher: ExternalModel | None = None,
    auxiliary: Sequence[CorpusConfig] = (),
    start: ExternalModel | None = None,
) -> LoadedText:
    """Load a `data` section with any kind of source. The caller checks `data.digests`."""
    with error_context("data.bleu_tokenizer"):
        bleu_tokenizers.require_installed(data.bleu_tokenizer)
    models = {role: model for role, model in (("teacher", teacher), ("start", start)) if model}
    text = LoadedText(data, models)
    training_filter = TrainingFilter(reader.dedup_key, data.drop_overlap)
    for split in filter(data.corpora, ("valid", *data.test_splits)):
        with error_context(f"data.{split}"):
            examples = list(map(row_to_example, reader.rows(split, text.notes)))
            _add_evaluation_set(text, split, examples, training_filter)
    with error_context("data.train"):
        train_rows = spool(reader.rows("train", text.notes))
        if not data.valid:
            pairs = _hold_out(train_rows, training_filter)
            _add_evaluation_set(text, "valid", reader.validation_examples(pairs), training_filter)
        _add_training_set(text, train_rows, training_filter)
    checks.require_same_direction(text.held_out, text.corpora["train"], data)
    if data.distilled:
        with error_context("data.distilled"):
            rows = _distilled_rows(train_rows, data.distilled, data.encoding)
            rows = checks.check_rows(rows, data.distilled, text.notes.warn)
            _add_corpus(text, "distilled", rows, training_filter.drop_reason)
    with error_context("data.vocab"):
        checks.check_references(text.valid_references, text.bleu_tokenizer, text.vocab, text.notes)
    text.digests = {name: summary["digest"] for name, summary in text.splits.items()}
    if text.vocab:
        text.digests["vocab"] = file_sha256(text.vocab)
    text.digests |= {role: model.digest for role, model in models.items()}
    if auxiliary:
        _add_auxiliary_corpora(text, auxiliary)
    _add_unpaired_data(text)
    return text


def _normalise_sources(rows: Iterator[Row], data: DataConfig) -> Iterator[Row]:
    """Normalise the Unicode and whitespace of each source, unless `data.normalise` is off."""
    if not data.normalise:
        return rows
    # An empty source is left alone, since MALFORMED and MERGED are recognised by their identity.
    return ((normalise_text(row[0]), *row[1:]) if row[0] else row for row in rows)


def _add_evaluation_set(
    text: LoadedText, split: Split, examples: Examples, training_filter: TrainingFilter
) -> None:
    """Add a validation or test set, and register its sources for the overlap check of training."""
    training_filter.evaluation_keys |= {training_filter.dedup_key(row[0]) for row in examples}
    text.held_out[split] = examples
    text.splits[split] = summarise_pairs(examples, Counter())


def _hold_out(rows: Spool[Row], training_filter: TrainingFilter) -> list[Pair]:
    """Choose distinct pairs for validation, and exclude their sources from training."""
    candidates = filter_pairs(rows, training_filter.drop_reason, Counter())
    sources = sources_to_hold_out(source for source, _ in candidates)
    training_filter.held_out_sources = sources
    return list(dict.fromkeys(row[:2] for row in rows if row[0] in sources and row[1]))


def _add_training_set(text: LoadedText, rows: Spool[Row], training_filter: TrainingFilter) -> None:
    """Subsample and filter the training rows, and note their overlap with the evaluation sets."""
    data = text.data
    if data.sample_tokens:
        candidates = filter_pairs(rows, training_filter.drop_reason, Counter())
        training_filter.sampled_sources = sample_sources(
            candidates, data.sample_tokens, data.sample_seed, text.bleu_tokenizer
        )
    dropped = Counter[str]()
    pairs = spool(filter_pairs(rows, training_filter.drop_reason, dropped))
    if dropped[OVERLAP] and not pairs:
        raise InputError(
            "Each of its sources is in validation or test too, so none is left to train on. "
            "Give those other text, or leave data.valid out."
        )
    text.corpora["train"] = pairs
    text.splits = {"train": summarise_pairs(pairs, dropped)} | text.splits
    if data.sample_tokens and not dropped["not_sampled"]:
        text.notes.warn("data.sample_tokens takes in the whole of data.train.")
    template = "data.train: {:,} of its pairs have a source that is in validation or test too"
    if dropped[OVERLAP]:
        text.notes.infos.append(f"{template.format(dropped[OVERLAP])}, and are left out.")
    if not data.drop_overlap:
        num_overlapping = sum(1 for source, _ in pairs if training_filter.overlaps(source))
        if num_overlapping:
            text.notes.warn(
                f"{template.format(num_overlapping)}, which flatters the scores. "
                "data.drop_overlap: true leaves them out."
            )


def _add_corpus(
    text: LoadedText, name: str, rows: Iterable[Row], drop_reason: Callable[[Pair], str | None]
) -> None:
    """Add a corpus and its summary under `name`, less the pairs that have a `drop_reason`."""
    dropped = Counter[str]()
    text.corpora[name] = spool(filter_pairs(rows, drop_reason, dropped))
    text.splits[name] = summarise_pairs(text.corpora[name], dropped)


def _distilled_rows(train_rows: Spool[Row], path: Path, encoding: str) -> Iterator[Row]:
    """Pair each training source with its translation in the file of `data.distilled`."""
    # The file translates each verse alone, so none of its lines fits a joined source.
    for row, translation in zip_longest(drop_verse_ranges(train_rows), read_side(path, encoding)):
        if row and translation:
            yield row[0], translation.text, translation.line
        elif row or translation.text:
            line_count = sum(1 for _ in read_side(path, encoding))
            raise InputError(
                f"{path} has {line_count:,} lines, but data.train has {len(train_rows):,} pairs. "
                "It needs a translation of each source, in order, those of empty pairs included."
            )


def _add_auxiliary_corpora(text: LoadedText, corpora: Sequence[CorpusConfig]) -> None:
    """Add the corpora for pre-training, less any sentence of the sample, validation or test."""
    # Both sides are compared, since corpora of different languages often share their English.
    sample = text.training() if text.data.sample_tokens else ()
    reserved_keys = dedup_keys(chain(sample, *text.held_out.values()))

    def drop_reason(pair: Pair) -> str | None:
        return None if reserved_keys.isdisjoint(map(dedup_key, pair)) else "sampled_or_held_out"

    for index, corpus in enumerate(corpora):
        name = f"pretrain.corpora.{index}"
        with error_context(name, CorpusConfig):
            rows = _normalise_sources(read_split(corpus, "train", text.notes), text.data)
            _add_corpus(text, name, rows, drop_reason)
    text.digests["pretrain"] = content_hash(
        [text.splits[name]["digest"] for name in text.auxiliary]
    )


def _add_unpaired_data(text: LoadedText) -> None:
    """Add `data.vectors` or `data.monolingual`. A recipe has at most one of them."""
    if text.data.vectors:
        with error_context("data.vectors", None):
            text.words = load_vectors(text.data.vectors)
        text.digests["vectors"] = text.words.digest
    elif text.data.monolingual:
        held_out_keys = dedup_keys(chain(*text.held_out.values()))
        with error_context("data.monolingual"):
            text.words = load_monolingual(text.data, held_out_keys, text.notes)
        text.digests["monolingual"] = text.words.digest
