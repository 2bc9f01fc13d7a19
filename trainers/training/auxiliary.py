"""The batches of pre-training. Each step's come from one of the auxiliary corpora."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trainers.data.corpus import Corpus
from trainers.objectives.batch import Batch
from trainers.training.batches import Batches
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.trajectory import Trajectory


def shares(sizes: Sequence[int], temperature: float) -> NDArray[np.float64]:
    """Each corpus's chance: in proportion to its size at a temperature of 1, more even above."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return np.asarray(weights / weights.sum())


class AuxiliaryBatches:
    def __init__(
        self,
        corpora: Sequence[Corpus],
        trajectory: Trajectory,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        assert trajectory.pretraining
        self._count = trajectory.pretraining.inner_steps + 1
        self._batches = [Batches(own, trajectory, group, n) for n, own in enumerate(corpora, 1)]
        chances = shares([len(corpus) for corpus in corpora], trajectory.pretraining.temperature)
        # One draw a step, so a longer run begins as a shorter one does.
        draws = np.random.default_rng(trajectory.training.seed).random(trajectory.steps)
        self._corpus_at = np.searchsorted(chances.cumsum()[:-1], draws)
        self._turn_at = np.zeros(trajectory.steps, dtype=np.int64)
        for corpus in range(len(corpora)):
            own = self._corpus_at == corpus
            self._turn_at[own] = np.arange(own.sum())

    def of_step(self, step: int) -> list[Batch]:
        """The next batches in that corpus's own order: one for each inner step, and one more."""
        batches = self._batches[self._corpus_at[step]]
        first = int(self._turn_at[step]) * self._count
        return [batch for n in range(first, first + self._count) for batch in batches.at(n, [1])]
