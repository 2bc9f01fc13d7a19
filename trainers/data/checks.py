"""Checks of a corpus, such as for misalignment, and the `Notes` that collect their messages.

A `Row` is (source, target, line number, *further references).
"""

import logging
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainers.data import bleu_tokenizers
from trainers.data.identification import SAMPLE_PAIRS, is_reversed
from trainers.data.lines import MALFORMED, Pair, Row, Warn
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles, Split
from trainers.data.spool import Spool
from trainers.data.vocabulary import UNK, Vocabulary
from trainers.errors import InputError

Floats = NDArray[np.float64]

OFFSETS = [sign * distance for distance in range(1, 6) for sign in (1, -1)]
"""The shifts of the targets against the sources that are tested, in lines."""
FULL_VOTE_GAIN = 0.25
"""The reduction in a pair's log-length mismatch that counts as a full vote for a shift."""
CUSUM_SLACK = 0.15
"""The amount that a pair's vote must exceed to increase the CUSUM statistic."""
BLOCK_SIZE = 300
MIN_LOG_LENGTH_STD = 0.2
MIN_LENGTH_CORRELATION = 0.2
MAX_PREVIEW_CHARACTERS = 120
MOSES_ESCAPE = re.compile(r"&(quot|apos|#91|#93|#124);")
"""Moses's escapes, less `&amp;`, `&lt;` and `&gt;`, a few of which occur in most raw corpora."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Misalignment:
    """A run of pairs whose targets do not translate their sources."""

    start: int
    """The approximate index of the run's first pair."""
    offset: int | None
    """The number of lines by which each translation is late, or None if no small shift fits."""

    @property
    def description(self) -> str:
        if not self.offset:
            return "the lengths of the two sides do not go together"
        unit = "lines" if abs(self.offset) > 1 else "line"
        direction = "late" if self.offset > 0 else "early"
        return f"each translation seems to be {abs(self.offset)} {unit} {direction}"


def find_misalignment(
    source_lengths: Sequence[int], target_lengths: Sequence[int]
) -> Misalignment | None:
    """Detect misaligned pairs from their lengths: the clearest shift, or else unrelated sides."""
    if len(source_lengths) <= max(OFFSETS):
        return None
    log_source = np.log(np.add(source_lengths, 4.0))
    log_target = np.log(np.add(target_lengths, 4.0))
    log_target -= log_target.mean() - log_source.mean()
    results = (_detect_shift(offset, log_source, log_target) for offset in OFFSETS)
    shifts = [shift for shift in results if shift]
    if shifts:
        return max(shifts, key=lambda shift: shift[0])[1]
    return _find_uncorrelated_block(log_source, log_target)


def _detect_shift(
    offset: int, log_source: Floats, log_target: Floats
) -> tuple[float, Misalignment] | None:
    """Find the clearest run in which the log lengths agree better with the targets shifted.

    Return its CUSUM statistic (Page 1954) and the run, or None if it is not significant.
    """
    gain = np.abs(log_source - log_target) - np.abs(log_source - np.roll(log_target, -offset))
    votes = np.clip(gain / FULL_VOTE_GAIN, -1, 1)
    cumulative_votes = np.concatenate([[0], np.cumsum(votes - CUSUM_SLACK)])
    cusum = cumulative_votes - np.minimum.accumulate(cumulative_votes)
    end = int(cusum.argmax())
    # The threshold grows with the corpus, since a longer one has more runs that fit by chance.
    if cusum[end] < 2 * np.log(len(log_source)) + 4:
        return None
    return cusum[end], Misalignment(int(cumulative_votes[:end].argmin()), offset)


def _find_uncorrelated_block(log_source: Floats, log_target: Floats) -> Misalignment | None:
    """Find the first block of pairs whose source and target log lengths are uncorrelated.

    A block whose lengths hardly vary, as in a corpus sorted by length, is skipped.
    """
    num_pairs = len(log_source)
    num_blocks = max(num_pairs // BLOCK_SIZE, 1) if num_pairs >= BLOCK_SIZE // 3 else 0
    for index in range(num_blocks):
        block = slice(num_pairs * index // num_blocks, num_pairs * (index + 1) // num_blocks)
        if (
            min(log_source[block].std(), log_target[block].std()) > MIN_LOG_LENGTH_STD
            and np.corrcoef(log_source[block], log_target[block])[0, 1] < MIN_LENGTH_CORRELATION
        ):
            return Misalignment(block.start, None)
    return None


def require_both_sides(
    rows: Iterable[Row], files: CorpusFiles, data: CorpusConfig
) -> Iterator[Row]:
    """Yield the rows unchanged, and then raise InputError if one side was empty in all of them."""
    rows = iter(rows)
    has_source = has_target = False
    for row in rows:
        yield row
        has_source |= bool(row[0])
        has_target |= bool(row[1])
        if has_source and has_target:
            break
    yield from rows
    if has_source != has_target:
        language = data.target if has_source else data.source
        unit = "file" if isinstance(files, ParallelFiles) else "column"
        raise InputError(
            f"{files}: the {language} {unit} is empty throughout. "
            "Give a corpus with both languages."
        )


def require_well_formed(rows: Iterable[Row], files: object) -> Iterator[Row]:
    """Yield an evaluation set's rows, raising on a malformed one, since none may be dropped."""
    for row in rows:
        if row[0] is MALFORMED:
            raise InputError(
                f"{files}, line {row[2]}: it does not have the fields of the other rows, so its "
                "sentences cannot be told apart. If one has a tab in it, make that a space."
            )
        yield row


def check_rows(rows: Iterable[Row], files: object, warn: Warn) -> Iterator[Row]:
    """Yield the rows unchanged, and then warn of copied, escaped or shifted text.

    A pair with an empty side says nothing of any of those, so it is not counted.
    """
    source_lengths = array("I")
    target_lengths = array("I")
    line_numbers = array("I")
    identical_lines = array("I")
    escaped_lines = array("I")
    for row in rows:
        source, target, line = row[:3]
        if source and target:
            source_lengths.append(len(source))
            target_lengths.append(len(target))
            line_numbers.append(line)
            if source == target:
                identical_lines.append(line)
            if MOSES_ESCAPE.search(source) or MOSES_ESCAPE.search(target):
                escaped_lines.append(line)
        yield row
    if escaped_lines:
        warn(
            f"{files}: {len(escaped_lines):,} of the {len(line_numbers):,} pairs have Moses's "
            f"escapes, such as &quot; and &apos;, first on line {escaped_lines[0]}. They are read "
            "as they are, so a model that learns them expects and writes them. Keep them to "
            "compare with published scores on this text. Otherwise undo them in every file, as "
            "Python's html.unescape does."
        )
    if identical_lines:
        warn(
            f"{files}: the sides are identical in {len(identical_lines):,} of the "
            f"{len(line_numbers):,} pairs, first on line {identical_lines[0]}. Check that they are "
            "meant to be."
        )
    misalignment = find_misalignment(source_lengths, target_lengths)
    if misalignment:
        warn(
            f"{files}: the sides look shifted against each other from about line "
            f"{line_numbers[misalignment.start]}: {misalignment.description}. Compare them there "
            "before you train."
        )


@dataclass
class Notes:
    """Messages for the user that are collected while a corpus loads, and logged afterwards."""

    infos: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _has_logged_infos: bool = field(default=False, init=False)

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def record_first_pair(
        self, rows: Iterable[Row], files: CorpusFiles, data: CorpusConfig
    ) -> Iterator[Row]:
        """Yield the rows unchanged, noting the first pair, which shows a wrong column or header."""
        rows = iter(rows)
        for row in rows:
            yield row
            if row[0] and row[1]:
                name = (files.source if isinstance(files, ParallelFiles) else files).name
                sides = f"  {data.source}: {_preview(row[0])}\n  {data.target}: {_preview(row[1])}"
                self.infos.append(f"The first pair of {name}, as it was read:\n{sides}")
                break
        yield from rows

    def log_infos(self) -> None:
        """Log how the corpus was read, such as its first pairs, unless that has been logged."""
        if not self._has_logged_infos:
            self._has_logged_infos = True
            for message in dict.fromkeys(self.infos):
                log.info(message)

    def log_warnings(self) -> None:
        for warning in dict.fromkeys(self.warnings):
            log.warning(warning)


def _preview(sentence: str) -> str:
    """Truncate a sentence for display, blanking control characters that a terminal would obey."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", sentence[:MAX_PREVIEW_CHARACTERS])
    return printable + ("…" if len(sentence) > MAX_PREVIEW_CHARACTERS else "")


def require_same_direction(
    held_out: Mapping[Split, Sequence[tuple[str, ...]]], training: Spool[Pair], data: CorpusConfig
) -> None:
    """Refuse an evaluation set whose sides are swapped relative to the training corpus."""
    stride = 1
    while len(training) > 2 * SAMPLE_PAIRS * stride:
        stride *= 2
    training_sample = list(islice(training, 0, None, stride))
    for split, examples in held_out.items():
        if is_reversed([(example[0], example[1]) for example in examples], training_sample):
            raise InputError(
                f"data.{split}: its sources look like the targets of data.train, and its "
                "targets like the sources. Swap the sides of whichever is wrong, or give each "
                f"table a header with {data.source} and {data.target}."
            )


def check_references(
    references: Sequence[str], tokenizer: str, vocab: Path | None, notes: Notes
) -> None:
    """Warn if the BLEU tokenizer does not suit the references, or `vocab` cannot spell them."""
    warning = bleu_tokenizers.comparability_warning(
        references, tokenizer, "set data.bleu_tokenizer to {}"
    )
    if warning:
        notes.warn(warning)
    if vocab:
        count = sum(1 for tokens in Vocabulary(vocab).encode(references) if UNK in tokens)
        if count:
            notes.warn(f"{vocab} cannot spell {count:,} of the {len(references):,} references.")


def require_digests(pinned: Mapping[str, str], actual: Mapping[str, str]) -> None:
    """Refuse files whose digests differ from those that an exported recipe pins."""
    recipe_keys = {"teacher": "teacher.path", "start": "start_from", "pretrain": "pretrain.corpora"}
    for name, digest in pinned.items():
        if actual.get(name, digest) != digest:
            key = recipe_keys.get(name, f"data.{name}")
            raise InputError(
                f"{key}: this is not what the recipe was exported with. "
                "Restore it, or to train on it as it is now, add --set data.digests=null."
            )
