"""Bibles with a verse on each line, in which a translation may merge several verses into one.

The eBible corpus puts the merged text on the first verse's line, and `<range>` on the others.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from trainers.data.lines import MERGED, MISCUT, Row

RANGE = "<range>"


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
    if first[0] is MISCUT:
        return [first, *placeholders]
    sides = zip(*((*row[:2], *row[3:]) for row in verses), strict=False)
    source, target, *references = map(_join_side, sides)
    return [(source, target, first[2], *references), *placeholders]


def _join_side(verses: Sequence[str]) -> str:
    """Return one side's text of a range, or nothing if that side lacks a part of it."""
    if verses[0] == RANGE or not all(verses):
        return ""
    return " ".join(verse for verse in verses if verse != RANGE)
