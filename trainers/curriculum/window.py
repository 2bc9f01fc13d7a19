"""The task window (Liu et al. 2020, section 3.3)."""

from collections.abc import Sequence

from trainers.curriculum.schedule import K, N, group_size


def window_stages(ks: Sequence[int], window: int, final_k: K = N) -> list[tuple[K, ...]]:
    """Return the tasks of each stage of the semi-autoregressive phase.

    A task is k, the number of tokens decoded in parallel; N is the whole sentence. With `window` 1,
    each stage trains one of `ks`. Otherwise a window of that many tasks slides over 1, *ks, N. A
    finite `final_k` ends that sequence early, and a window that is then too wide covers all of it.
    """
    intermediate_ks = [k for k in ks if k < group_size(final_k)]
    if window == 1:
        return [(k,) for k in intermediate_ks] or [(final_k,)]
    tasks: list[K] = [1, *intermediate_ks, final_k]
    width = window if final_k == N else min(window, len(tasks))
    return [tuple(tasks[start : start + width]) for start in range(len(tasks) - width + 1)]
