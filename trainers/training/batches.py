"""The tensors of each step. They depend only on the seed, the step and its tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.curriculum.schedule import K, N
from trainers.data.corpus import SOURCE, TARGET, Corpus
from trainers.data.order import BatchOrder
from trainers.data.tokens import END, PAD
from trainers.model.transformer import dropout_sites
from trainers.recipe import Model, Training
from trainers.training.team import ALONE, Team


class Batch(NamedTuple):
    source: Tensor  # [rows, source width]
    target: Tensor  # [rows, target width]
    k: Tensor  # [rows]; for the task N, the target's length
    stretch: Tensor  # [rows]; whether the copied source is spread over k
    scored: Tensor  # [n]; the flat positions of the real target tokens, then some filler
    real: Tensor  # [n]; 1 for a token, 0 for filler
    tokens: Tensor  # scalar; the real target tokens of the whole team's batch
    token_keys: Tensor  # [rows, both widths, 1]; for dropout
    feature_keys: Tensor  # [2, sites, d_model]

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return Batch(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in self))


def blank_batch(model: Model) -> Batch:
    """A batch of a typical shape, the same for every corpus, that carries no loss."""
    rows, source_width, target_width, scored = 48, 20, 24, 832
    return Batch(
        source=torch.full((rows, source_width), END),
        target=torch.full((rows, target_width), END),
        k=torch.ones(rows, dtype=torch.int64),
        stretch=torch.zeros(rows, dtype=torch.bool),
        scored=torch.arange(scored),
        real=torch.zeros(scored),
        tokens=torch.ones(()),
        token_keys=torch.ones(rows, source_width + target_width, 1, dtype=torch.int32),
        feature_keys=torch.ones(2, dropout_sites(model), model.d_model, dtype=torch.int32),
    )


class Batches:
    def __init__(
        self, corpus: Corpus, model: Model, training: Training, team: Team = ALONE
    ) -> None:
        self._corpus, self._model, self._seed, self._team = corpus, model, training.seed, team
        self._order = BatchOrder(corpus, training.batch_tokens, training.seed)
        self._scored_unit = max(training.batch_tokens // team.size // 16, 2)

    def at(self, step: int, ks: Sequence[K]) -> Batch:
        """This process's share of the step's batch. Its rows take the tasks `ks` in turn."""
        pairs, width = self._order.at(step)
        lengths = self._corpus.lengths(pairs, TARGET)
        task = (np.arange(len(pairs)) + step) % len(ks)
        whole = np.array([k == N for k in ks])[task]
        k = np.where(whole, lengths, np.array([0 if k == N else k for k in ks])[task])
        # A last group that was cut short would give the length away, so there is room for it all.
        target_width = max(width, int((-(-lengths // k) * k).max()))

        generator = np.random.default_rng([self._seed, step])
        feature_keys = _keys(generator, 2, dropout_sites(self._model), self._model.d_model)
        token_keys = _keys(generator, width + target_width, len(pairs), 1).swapaxes(0, 1)

        # Every process gets as many rows, so those past the end repeat a row and carry no loss.
        rows = self._team.rank + self._team.size * np.arange(-(-len(pairs) // self._team.size))
        own, rows = rows < len(pairs), rows % len(pairs)
        target = self._corpus.padded(pairs[rows], TARGET, target_width)
        scored = np.flatnonzero((target != PAD) & own[:, None])
        filler = (0, -len(scored) % self._scored_unit if len(scored) else self._scored_unit)
        arrays = (
            self._corpus.padded(pairs[rows], SOURCE, width),
            target,
            k[rows],
            whole[rows] & (self._model.copy_mode == "uniform"),
            np.pad(scored, filler),
            np.pad(np.ones(len(scored), dtype=np.float32), filler),
            np.array(lengths.sum(), dtype=np.float32),
            np.ascontiguousarray(token_keys[rows]),
            feature_keys,
        )
        return Batch(*map(torch.from_numpy, arrays))


def _keys(generator: np.random.Generator, *shape: int) -> np.ndarray:
    return generator.integers(-(2**31), 2**31, shape, dtype=np.int32) | 1
