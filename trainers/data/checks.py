"""Checks of a corpus's rows, such as for misalignment, and the notes that users get from them."""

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
TELLING = 0.25
"""A fit that is better by this much, in log length, is a whole vote."""
ALLOWANCE = 0.15
"""What each pair's vote must exceed to add to the evidence."""
BLOCK, VARIED, UNRELATED = 300, 0.2, 0.2


@dataclass(frozen=True)
class Misalignment:
    start: int
    """The index of the first pair, roughly."""
    offset: int | None
    """How much later each translation comes, or None if it is not near."""


def find_misalignment(
    source_lengths: Sequence[int], target_lengths: Sequence[int]
) -> Misalignment | None:
    source, target = (np.log(np.add(side, 4.0)) for side in (source_lengths, target_lengths))
    if len(source) <= max(OFFSETS):
        return None
    target -= target.mean() - source.mean()
    shifts = [shift for offset in OFFSETS if (shift := _shifted_by(offset, source, target))]
    return max(shifts, key=lambda shift: shift[0])[1] if shifts else _unrelated(source, target)


def _shifted_by(offset: int, source: Floats, target: Floats) -> tuple[float, Misalignment] | None:
    """The clearest run in which the target `offset` away fits better, by CUSUM (Page 1954)."""
    gain = np.abs(source - target) - np.abs(source - np.roll(target, -offset))
    total = np.concatenate([[0], np.cumsum(np.clip(gain / TELLING, -1, 1) - ALLOWANCE)])
    evidence = total - np.minimum.accumulate(total)
    end = int(evidence.argmax())
    # A longer corpus has more places for a run of luck.
    if evidence[end] < 2 * np.log(len(source)) + 4:
        return None
    return evidence[end], Misalignment(int(total[:end].argmin()), offset)


def _unrelated(source: Floats, target: Floats) -> Misalignment | None:
    """The first block whose lengths vary, as a sorted corpus's do not, but not together."""
    blocks = max(len(source) // BLOCK, 1) if len(source) >= BLOCK // 3 else 0
    for block in range(blocks):
        start, end = (len(source) * edge // blocks for edge in (block, block + 1))
        one, other = source[start:end], target[start:end]
        if min(one.std(), other.std()) > VARIED and np.corrcoef(one, other)[0, 1] < UNRELATED:
            return Misalignment(start, None)
    return None


MOSES_ESCAPE = re.compile(r"&(quot|apos|#91|#93|#124);")
"""Moses also writes `&amp;`, `&lt;` and `&gt;`, but a few of those stray into most raw corpora."""


def with_both_sides(rows: Iterable[Row], files: CorpusFiles, data: CorpusConfig) -> Iterator[Row]:
    """The rows as they are. After the last, it refuses a corpus with only one language."""
    rows, has_source, has_target = iter(rows), False, False
    for row in rows:
        yield row
        has_source, has_target = has_source or bool(row[0]), has_target or bool(row[1])
        if has_source and has_target:
            break
    yield from rows
    if has_source != has_target:
        empty = data.target if has_source else data.source
        part = "file" if isinstance(files, ParallelFiles) else "column"
        raise InputError(
            f"{files}: the {empty} {part} is empty throughout. Give a corpus with both languages."
        )


def without_miscut(rows: Iterable[Row], name: object) -> Iterator[Row]:
    """For text to score, which can neither lose a row nor have a wrong one."""
    for row in rows:
        if row[0] is MALFORMED:
            raise InputError(
                f"{name}, line {row[2]}: it does not have the fields of the other rows, so its "
                "sentences cannot be told apart. If one has a tab in it, make that a space."
            )
        yield row


def checked(rows: Iterable[Row], name: object, warn: Warn) -> Iterator[Row]:
    """Yield the rows unchanged, and then warn of copied, escaped or shifted text.

    A pair with an empty side says nothing of any of those, so it is not counted.
    """
    source_lengths, target_lengths, lines, identical, escaped = (array("I") for _ in range(5))
    for row in rows:
        source, target, line = row[:3]
        if source and target:
            source_lengths.append(len(source))
            target_lengths.append(len(target))
            lines.append(line)
            if source == target:
                identical.append(line)
            if MOSES_ESCAPE.search(source) or MOSES_ESCAPE.search(target):
                escaped.append(line)
        yield row
    if escaped:
        warn(
            f"{name}: {len(escaped):,} of the {len(lines):,} pairs have Moses's escapes, such as "
            f"&quot; and &apos;, first on line {escaped[0]}. They are read as they are, so a model "
            "that learns them expects and writes them. Keep them to compare with published scores "
            "on this text. Otherwise undo them in every file, as Python's html.unescape does."
        )
    if identical:
        warn(
            f"{name}: the sides are identical in {len(identical):,} of the {len(lines):,} pairs, "
            f"first on line {identical[0]}. Check that they are meant to be."
        )
    if shift := find_misalignment(source_lengths, target_lengths):
        how = "the lengths of the two sides do not go together"
        if shift.offset:
            distance = f"{abs(shift.offset)} line{'s' if abs(shift.offset) > 1 else ''}"
            how = (
                f"each translation seems to be {distance} {'late' if shift.offset > 0 else 'early'}"
            )
        warn(
            f"{name}: the sides look shifted against each other from about line "
            f"{lines[shift.start]}: {how}. Compare them there before you train."
        )


SHOWN_CHARACTERS = 120

log = logging.getLogger(__name__)


@dataclass
class Notes:
    infos: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def record_first_pair(
        self, rows: Iterable[Row], files: CorpusFiles, data: CorpusConfig
    ) -> Iterator[Row]:
        """The rows as they are. The first pair is noted: it shows a wrong column or header."""
        rows = iter(rows)
        for row in rows:
            yield row
            if row[0] and row[1]:
                name = (files.source if isinstance(files, ParallelFiles) else files).name
                sides = f"  {data.source}: {_shown(row[0])}\n  {data.target}: {_shown(row[1])}"
                self.infos.append(f"The first pair of {name}, as it was read:\n{sides}")
                break
        yield from rows

    def log(self) -> None:
        for example in dict.fromkeys(self.infos):
            log.info(example)
        for warning in dict.fromkeys(self.warnings):
            log.warning(warning)


def _shown(sentence: str) -> str:
    """A control character would be obeyed by the terminal."""
    start = sentence[:SHOWN_CHARACTERS]
    shown = "".join(" " if ord(c) < 32 or 127 <= ord(c) < 160 else c for c in start)
    return shown + ("…" if start != sentence else "")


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
        count = sum(UNK in tokens for tokens in Vocabulary(vocab).encode(references))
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
