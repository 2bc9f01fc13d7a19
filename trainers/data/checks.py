"""What is wrong with rows that could be read, and what may be wrong but may also be meant."""

import re
from array import array
from collections.abc import Iterable, Iterator

from trainers.data.lines import MISCUT, Row, Warn
from trainers.data.misalignment import find_misalignment
from trainers.data.settings import Files, Pairing, Sides
from trainers.errors import InputError

MOSES_ESCAPE = re.compile(r"&(quot|apos|#91|#93|#124);")
"""Moses also writes `&amp;`, `&lt;` and `&gt;`, but a few of those stray into most raw corpora."""


def with_both_sides(rows: Iterable[Row], files: Files, data: Pairing) -> Iterator[Row]:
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
        part = "file" if isinstance(files, Sides) else "column"
        raise InputError(
            f"{files}: the {empty} {part} is empty throughout. Give a corpus with both languages."
        )


def without_miscut(rows: Iterable[Row], name: object) -> Iterator[Row]:
    """For text to score, which can neither lose a row nor have a wrong one."""
    for row in rows:
        if row[0] is MISCUT:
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
