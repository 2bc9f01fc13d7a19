"""The task window (Liu et al. 2020, section 3.3)."""

from collections.abc import Sequence

from trainers.curriculum.schedule import K, N, group_size


def window_stages(ks: Sequence[int], window: int, last: K = N) -> list[tuple[K, ...]]:
    """The tasks of each SAT stage: one k apiece, or `window` neighbours of the ladder 1, *ks, N.

    Towards a finite k, the ladder ends there, and a wider window takes all of it.
    """
    below = [k for k in ks if k < group_size(last)]
    if window == 1:
        return [(k,) for k in below] or [(last,)]
    ladder: list[K] = [1, *below, last]
    width = window if last == N else min(window, len(ladder))
    return [tuple(ladder[first : first + width]) for first in range(len(ladder) - width + 1)]
