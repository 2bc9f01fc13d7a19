"""The tensors of each step. They depend only on the seed, the step and its tasks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.curriculum.objective import CROSS_ENTROPY, Objective
from trainers.curriculum.schedule import K, N
from trainers.data.corpus import SOURCE, TARGET, Corpus, Ints
from trainers.data.order import BatchOrder
from trainers.data.tokens import END, PAD
from trainers.model.tasks import frames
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
    noise: Tensor  # [rows, target width, channels]; uniform, for the objective
    glance_ratio: Tensor  # scalar

    @property
    def for_objective(self) -> bool:
        """Whether these rows are the task N's, under an objective other than cross-entropy."""
        return self.noise.size(2) > 0

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cpu":
            return self
        return Batch(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in self))


def blank_batch(model: Model, objective: Objective = CROSS_ENTROPY) -> Batch:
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
        noise=torch.zeros(rows, target_width, _channels(objective)),
        glance_ratio=torch.zeros(()),
    )


class Batches:
    def __init__(
        self,
        corpus: Corpus,
        model: Model,
        training: Training,
        objective: Objective = CROSS_ENTROPY,
        team: Team = ALONE,
    ) -> None:
        self.unfit = 0
        """The pairs so far whose targets CTC had too few frames for. They carry no loss."""
        self._corpus, self._model, self._seed, self._team = corpus, model, training.seed, team
        self._objective = objective
        self._order = BatchOrder(corpus, training.batch_tokens, training.seed)
        self._scored_unit = max(training.batch_tokens // team.size // 16, 2)

    def at(self, step: int, ks: Sequence[K]) -> list[Batch]:
        """This process's share of the step's pairs, which take the tasks `ks` in turn.

        They are one batch, unless those of the task N have an objective of their own.
        """
        pairs, width = self._order.at(step)
        k = np.array([0 if k == N else k for k in ks])[(np.arange(len(pairs)) + step) % len(ks)]
        apart = (k == 0) & (self._objective != CROSS_ENTROPY)
        tokens = int(self._corpus.lengths(pairs, TARGET).sum())
        generator = np.random.default_rng([self._seed, step])
        return [
            self._batch(pairs[rows], k[rows], width, objective, tokens, step, generator)
            for rows, objective in ((~apart, CROSS_ENTROPY), (apart, self._objective))
            if rows.any()
        ]

    def _batch(
        self,
        pairs: Ints,
        k: Ints,
        width: int,
        objective: Objective,
        tokens: int,
        step: int,
        generator: np.random.Generator,
    ) -> Batch:
        """`k` is 0 for the task N."""
        corpus, whole = self._corpus, k == 0
        if objective.upsample:
            k = frames(torch.from_numpy(corpus.lengths(pairs, SOURCE)), objective.upsample).numpy()
            target_width = int(frames(torch.tensor(width), objective.upsample))
            lengths = k * self._fitting(pairs, k, width)
        else:
            lengths = corpus.lengths(pairs, TARGET)
            k = np.where(whole, lengths, k)
            # A last group that was cut short would give the length away, so there is room for it.
            target_width = max(width, int((-(-lengths // k) * k).max()))
        feature_keys = _keys(generator, 2, dropout_sites(self._model), self._model.d_model)
        token_keys = _keys(generator, width + target_width, len(pairs), 1).swapaxes(0, 1)
        noise = generator.random((len(pairs), target_width, _channels(objective)), np.float32)

        # Every process gets as many rows, so those past the end repeat a row and carry no loss.
        rows = self._team.rank + self._team.size * np.arange(-(-len(pairs) // self._team.size))
        own, rows = rows < len(pairs), rows % len(pairs)
        scored = np.flatnonzero(np.arange(target_width) < (lengths[rows] * own)[:, None])
        filler = (0, -len(scored) % self._scored_unit if len(scored) else self._scored_unit)
        arrays = (
            corpus.padded(pairs[rows], SOURCE, width),
            corpus.padded(pairs[rows], TARGET, target_width),
            k[rows],
            whole[rows] & (self._model.copy_mode == "uniform" or objective.upsample > 0),
            np.pad(scored, filler),
            np.pad(np.ones(len(scored), dtype=np.float32), filler),
            np.array(tokens, dtype=np.float32),
            np.ascontiguousarray(token_keys[rows]),
            feature_keys,
            noise[rows],
            np.array(objective.glance_ratio(step), dtype=np.float32),
        )
        return Batch(*map(torch.from_numpy, arrays))

    def _fitting(self, pairs: Ints, frame_counts: Ints, width: int) -> np.ndarray:
        """CTC needs a frame for each token, and one for a blank between two that are equal."""
        target = self._corpus.padded(pairs, TARGET, width)
        repeats = ((target[:, 1:] == target[:, :-1]) & (target[:, 1:] != PAD)).sum(1)
        fits = self._corpus.lengths(pairs, TARGET) - 1 + repeats <= frame_counts
        self.unfit += int((~fits).sum())
        return fits


def _channels(objective: Objective) -> int:
    """The random numbers that a position needs: three for each rewriting, or one for a glance."""
    return 0 if objective == CROSS_ENTROPY else max(3 * (objective.passes - 1), 1)


def _keys(generator: np.random.Generator, *shape: int) -> np.ndarray:
    return generator.integers(-(2**31), 2**31, shape, dtype=np.int32) | 1
