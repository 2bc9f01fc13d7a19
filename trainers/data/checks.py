"""What may be wrong with text that can be read. Each is a warning, since it may be meant."""

from array import array
from collections.abc import Iterable, Iterator

from trainers.data.alignment import find_misalignment
from trainers.data.lines import Row, Warn


def checked(rows: Iterable[Row], name: object, warn: Warn) -> Iterator[Row]:
    """The rows as they are. After the last, it warns if the sides do not seem to match."""
    source_lengths, target_lengths, lines, identical = (array("I") for _ in range(4))
    for row in rows:
        source, target, line = row[:3]
        source_lengths.append(len(source))
        target_lengths.append(len(target))
        lines.append(line)
        if source and source == target:
            identical.append(line)
        yield row
    if identical:
        warn(
            f"{name}: the sides are identical in {len(identical):,} of the {len(lines):,} pairs, "
            f"first on line {identical[0]}. Check that they are meant to be."
        )
    if shift := find_misalignment(source_lengths, target_lengths):
        how = "the lengths of the two sides do not go together"
        if shift.offset:
            distance = f"{abs(shift.offset)} line{'s' * (abs(shift.offset) > 1)}"
            how = (
                f"each translation seems to be {distance} {'late' if shift.offset > 0 else 'early'}"
            )
        warn(
            f"{name}: the sides look shifted against each other from about line "
            f"{lines[shift.start]}: {how}. Compare them there before you train."
        )
