"""One corpus as a stream: its rows, the pairs of them that are kept, and what those come to."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any

from trainers.data import checks
from trainers.data.checks import Notes
from trainers.data.download import MULTI30K
from trainers.data.lines import MALFORMED, MERGED, Pair, Row
from trainers.data.locate import locate
from trainers.data.readers import read_rows, refuse_swapped
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles, Split
from trainers.errors import InputError


def read_split(pairing: CorpusConfig, split: Split, notes: Notes | None = None) -> Iterator[Row]:
    """With `notes`, the rows are checked too, which takes longer."""
    for files in pairing.corpora(split):
        MULTI30K.fetch(files, (pairing.source, pairing.target))
        shards = locate(files, pairing, split)
        if isinstance(files, ParallelFiles) and isinstance(shards[0], ParallelFiles):
            refuse_swapped(shards[0], pairing)
        read = chain.from_iterable(_shard_rows(own, pairing, split, notes) for own in shards)
        rows = checks.with_both_sides(read, shards[0] if len(shards) == 1 else files, pairing)
        yield from notes.record_first_pair(rows, shards[0], pairing) if notes else rows


def _shard_rows(
    files: CorpusFiles, pairing: CorpusConfig, split: Split, notes: Notes | None
) -> Iterator[Row]:
    rows = join_verse_ranges(read_rows(files, pairing, notes.warn if notes else lambda _: None))
    if split != "train":
        rows = (row for row in checks.without_miscut(rows, files) if row[0] is not MERGED)
    return checks.checked(rows, files, notes.warn) if notes else rows


def row_to_example(row: Row) -> tuple[str, ...]:
    """The source, and then its references. Some translators leave sentences out."""
    return row[0], row[1], *filter(None, row[3:])


def filter_pairs(
    rows: Iterable[Row], unfit: Callable[[Pair], str | None], dropped: Counter[str]
) -> Iterator[Pair]:
    """`unfit` gives the reason to drop a pair. Only training does: a score covers every one."""
    for row in rows:
        source, target = row[:2]
        if source is MALFORMED:
            dropped["miscut"] += 1
        elif source is MERGED:
            dropped["merged_verses"] += 1
        elif reason := unfit((source, target)) if source and target else "empty":
            dropped[reason] += 1
        else:
            yield source, target


def dedup_key(sentence: str) -> str:
    """The same for two copies of a sentence that differ in case, spacing or punctuation."""
    return unicodedata.normalize("NFKC", sentence).casefold().translate(_without_punctuation())


def dedup_keys(pairs: Iterable[Iterable[str]]) -> set[str]:
    return {dedup_key(side) for pair in pairs for side in pair}


@cache
def _without_punctuation() -> dict[int, None]:
    """It does not use `\\W`, which would take the vowels from Hindi and Thai."""
    return {code: None for code in range(1 << 16) if unicodedata.category(chr(code))[0] in "PSZC"}


def summarise_pairs(pairs: Iterable[tuple[str, ...]], dropped: Counter[str]) -> dict[str, Any]:
    """`dropped` fills as the pairs are read."""
    digest, count = hashlib.sha256(), 0
    for pair in pairs:
        references = "\n\t".join(pair[1:])  # no sentence starts with a tab
        digest.update(f"{pair[0]}\n{references}\n".encode())
        count += 1
    if dropped["sampled_or_held_out"] and not count:
        raise InputError(
            "Each of its pairs has a sentence of the sample, of validation or of test, so none is "
            "left. Lower data.sample_tokens, or give another corpus."
        )
    if not count:
        reason = " but the one that is held out" if dropped["held_out"] else ""
        raise InputError(f"It holds no sentence pairs{reason}. Check the path.")
    return {"pairs": count, "dropped": dict(dropped), "digest": digest.hexdigest()}


RANGE = "<range>"
"""The eBible corpus puts merged verses on the first one's line, and this mark on the others."""


def join_verse_ranges(rows: Iterable[Row]) -> Iterator[Row]:
    """Join the verses of each range on every side. Its later rows remain, as `MERGED`."""
    verses: list[Row] = []
    for row in rows:
        if verses and RANGE not in row:
            yield from _join_rows(verses)
            verses = []
        verses.append(row)
    if verses:
        yield from _join_rows(verses)


def drop_verse_ranges(rows: Iterable[Row]) -> Iterator[Row]:
    """Mark the joined row of each range as `MERGED` too, so that nothing learns from it."""
    for row, next_row in pairwise(chain(rows, [("", "", 0)])):
        yield (MERGED, MERGED, row[2]) if next_row[0] is MERGED else row


def _join_rows(verses: Sequence[Row]) -> Sequence[Row]:
    first = verses[0]
    if len(verses) == 1 and RANGE not in first:
        return verses
    placeholders: list[Row] = [(MERGED, MERGED, row[2]) for row in verses[1:]]
    if first[0] is MALFORMED:
        return [first, *placeholders]
    sides = zip(*((*row[:2], *row[3:]) for row in verses), strict=False)
    source, target, *references = map(_join_side, sides)
    return [(source, target, first[2], *references), *placeholders]


def _join_side(verses: Sequence[str]) -> str:
    """Return one side's text of a range, or nothing if that side lacks a part of it."""
    if verses[0] == RANGE or not all(verses):
        return ""
    return " ".join(verse for verse in verses if verse != RANGE)
