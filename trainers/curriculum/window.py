"""The task window (Liu et al. 2020, section 3.3)."""

from collections.abc import Sequence

from trainers.curriculum.schedule import K, N


def window_stages(ks: Sequence[int], window: int) -> list[tuple[K, ...]]:
    """The tasks of each SAT stage: one k apiece, or `window` neighbours of the ladder 1, *ks, N."""
    if window == 1:
        return [(k,) for k in ks]
    ladder: list[K] = [1, *ks, N]
    return [tuple(ladder[first : first + window]) for first in range(len(ladder) - window + 1)]
