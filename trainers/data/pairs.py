"""Streaming of a split's rows from its files, and their filtering and summary as sentence pairs.

A `Row` is (source, target, line number, *further references). `MALFORMED` and `MERGED` are empty
placeholder sides, which are recognised by identity.
"""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any

from trainers.data import checks, download
from trainers.data.checks import Notes
from trainers.data.lines import MALFORMED, MERGED, Pair, Row
from trainers.data.locate import locate
from trainers.data.readers import read_rows, refuse_swapped
from trainers.data.settings import CorpusConfig, CorpusFiles, ParallelFiles, Split
from trainers.errors import InputError


def read_split(config: CorpusConfig, split: Split, notes: Notes | None = None) -> Iterator[Row]:
    """Yield the rows of all of a split's files. With `notes`, also run the slower checks."""
    for files in config.corpora(split):
        download.fetch(files, (config.source, config.target))
        shards = locate(files, config, split)
        if isinstance(files, ParallelFiles) and isinstance(shards[0], ParallelFiles):
            refuse_swapped(shards[0], config)
        all_rows = chain.from_iterable(_read_shard(shard, config, split, notes) for shard in shards)
        rows = checks.require_both_sides(all_rows, shards[0] if len(shards) == 1 else files, config)
        yield from notes.record_first_pair(rows, shards[0], config) if notes else rows


def _read_shard(
    files: CorpusFiles, config: CorpusConfig, split: Split, notes: Notes | None
) -> Iterator[Row]:
    """Return one shard's rows, with verse ranges joined. Only training keeps placeholder rows."""
    rows = join_verse_ranges(read_rows(files, config, notes.warn if notes else lambda _: None))
    if split != "train":
        rows = (row for row in checks.require_well_formed(rows, files) if row[0] is not MERGED)
    return checks.check_rows(rows, files, notes.warn) if notes else rows


def row_to_example(row: Row) -> tuple[str, ...]:
    """Return (source, *references), less further references that a translator left empty."""
    return row[0], row[1], *filter(None, row[3:])


def filter_pairs(
    rows: Iterable[Row], drop_reason: Callable[[Pair], str | None], dropped: Counter[str]
) -> Iterator[Pair]:
    """Yield the pairs that are fit to train on, and count the others in `dropped`, by reason.

    Evaluation sets are never filtered, since a score covers every pair.
    """
    for row in rows:
        source, target = row[:2]
        if source is MALFORMED:
            dropped["miscut"] += 1
        elif source is MERGED:
            dropped["merged_verses"] += 1
        else:
            reason = drop_reason((source, target)) if source and target else "empty"
            if reason:
                dropped[reason] += 1
            else:
                yield source, target


def dedup_key(sentence: str) -> str:
    """Return a key that is equal for sentences that differ only in case, spacing or punctuation."""
    return unicodedata.normalize("NFKC", sentence).casefold().translate(_punctuation_table())


def dedup_keys(pairs: Iterable[Iterable[str]]) -> set[str]:
    return {dedup_key(side) for pair in pairs for side in pair}


@cache
def _punctuation_table() -> dict[int, None]:
    """Return a `str.translate` table that deletes punctuation, symbols, spaces and controls.

    The regex `\\W` would also delete the vowel signs of Hindi and Thai.
    """
    return {code: None for code in range(1 << 16) if unicodedata.category(chr(code))[0] in "PSZC"}


def summarise_pairs(pairs: Iterable[tuple[str, ...]], dropped: Counter[str]) -> dict[str, Any]:
    """Return the pair count, drop counts and SHA-256 of a split. Raise InputError if it is empty.

    `dropped` is read last, so it may be filled while `pairs` is iterated.
    """
    digest = hashlib.sha256()
    count = 0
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


VERSE_RANGE_MARKER = "<range>"
"""The eBible corpus puts merged verses on the first one's line, and this mark on the others."""


def join_verse_ranges(rows: Iterable[Row]) -> Iterator[Row]:
    """Join the verses of each range on every side. Its later rows remain, as `MERGED`."""
    verses: list[Row] = []
    for row in rows:
        if verses and VERSE_RANGE_MARKER not in row:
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
    """Return a verse range as one joined row, followed by a `MERGED` row for each later verse."""
    first = verses[0]
    if len(verses) == 1 and VERSE_RANGE_MARKER not in first:
        return verses
    placeholders: list[Row] = [(MERGED, MERGED, row[2]) for row in verses[1:]]
    if first[0] is MALFORMED:
        return [first, *placeholders]
    sides = zip(*((*row[:2], *row[3:]) for row in verses), strict=False)
    source, target, *references = map(_join_side, sides)
    return [(source, target, first[2], *references), *placeholders]


def _join_side(verses: Sequence[str]) -> str:
    """Return one side's text of a range, or nothing if that side lacks a part of it."""
    if verses[0] == VERSE_RANGE_MARKER or not all(verses):
        return ""
    return " ".join(verse for verse in verses if verse != VERSE_RANGE_MARKER)
