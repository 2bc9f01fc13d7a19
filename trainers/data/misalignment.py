"""Whether two sides are misaligned, judged by their sentences' lengths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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
