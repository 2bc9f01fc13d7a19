"""The tensors of each step. They depend only on the seed, the step and its tasks."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from trainers.curriculum.schedule import K, N, TaskMix
from trainers.data.corpus import SOURCE, TARGET, Corpus, Ints
from trainers.data.order import BatchOrder
from trainers.data.vocabulary import EOS
from trainers.model.transformer import Transformer, num_dropout_sites
from trainers.objectives.base import Layout, Objective
from trainers.objectives.context import Batch
from trainers.plugins import plugin_errors
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.spec import TrainingSpec

GOLDEN_RATIO = (1 + 5**0.5) / 2


class StepLoader(Protocol):
    def for_step(self, step: int) -> list[Batch]: ...


def blank_batch(model: Transformer, objective: Objective) -> Batch:
    """A batch of a typical shape, the same for every corpus, that carries no loss."""
    rows, source_width, target_width, positions = 48, 20, 24, 832
    config = model.config
    return Batch(
        source=model.dummy_source(rows, source_width),
        target=torch.full((rows, target_width), EOS),
        k=torch.ones(rows, dtype=torch.int64),
        uniform_copy=torch.zeros(rows, dtype=torch.bool),
        loss_indices=torch.arange(positions),
        loss_weights=torch.zeros(positions),
        tokens=torch.ones(()),
        token_keys=torch.ones(rows, source_width + target_width, 1, dtype=torch.int32),
        feature_keys=torch.ones(2, num_dropout_sites(config), config.d_model, dtype=torch.int32),
        noise=torch.zeros(rows, target_width, objective.noise_channels),
        annotations=torch.ones(rows, source_width if objective.annotator else 0, dtype=torch.int64),
        progress=torch.zeros((), dtype=torch.float64),
        language=torch.tensor(0),
        for_objective=not objective.shares_batch,
    )


class BatchLoader:
    def __init__(
        self,
        corpus: Corpus,
        training_spec: TrainingSpec,
        group: ProcessGroup = SINGLE_PROCESS,
        language: int = 0,
    ) -> None:
        self._language = language
        self._corpus, self._training_spec, self._group = corpus, training_spec, group
        training = training_spec.training
        self._order = BatchOrder(corpus, training.batch_tokens, training.seed)
        self.batches_per_epoch = self._order.batches_per_epoch
        self._parts = group.size * training.accumulation
        self._filler_unit = max(training.batch_tokens // self._parts // 16, 2)

    def for_step(self, step: int) -> list[Batch]:
        return self.at(step, self._training_spec.schedule.at(step))

    def at(self, step: int, tasks: TaskMix | Sequence[K]) -> list[Batch]:
        """This process's share of the step's pairs, among which the tasks are divided.

        They are a batch for each of `training.accumulation`, and as many again if the objective
        needs those of the task N apart.
        """
        pairs, width = self._order.at(step)
        lesson = tasks if isinstance(tasks, TaskMix) else TaskMix(tuple(tasks))
        k = np.array([0 if k == N else k for k in lesson.ks])[_turns(lesson, len(pairs), step)]
        apart = (k == 0) & (not self._training_spec.objective.shares_batch)
        tokens = int(self._corpus.lengths(pairs, TARGET).sum())
        generator = np.random.default_rng([self._training_spec.training.seed, step])
        with plugin_errors(self._training_spec.objective.layout):
            return [
                batch
                for rows, for_objective in ((~apart, False), (apart, True))
                if rows.any()
                for batch in self._batches(
                    pairs[rows], k[rows], width, for_objective, tokens, step, generator
                )
            ]

    def _batches(
        self,
        pairs: Ints,
        k: Ints,
        width: int,
        for_objective: bool,
        tokens: int,
        step: int,
        generator: np.random.Generator,
    ) -> Iterator[Batch]:
        """`k` is 0 for the task N."""
        corpus, model, objective = (
            self._corpus,
            self._training_spec.model,
            self._training_spec.objective,
        )
        source, is_n = corpus.padded(pairs, SOURCE, width), k == 0
        if for_objective:
            layout = objective.layout(source, corpus.padded(pairs, TARGET, width))
        else:
            layout = _whole_groups(corpus.lengths(pairs, TARGET), k, width)
        lengths = layout.lengths if layout.fits is None else layout.lengths * layout.fits
        channels = objective.noise_channels * for_objective
        annotations = self._annotations(pairs, source) if for_objective else source[:, :0]
        feature_keys = _keys(generator, 2, num_dropout_sites(model), model.d_model)
        positions = corpus.source.positions(source)
        token_keys = _keys(generator, positions + layout.width, len(pairs), 1).swapaxes(0, 1)
        noise = generator.random((len(pairs), layout.width, channels), np.float32)
        progress = self._training_spec.annealed(step)
        phase = objective.loss_phase(progress) if for_objective else 0

        for part in range(self._group.rank, self._parts, self._group.size):
            # Every part has as many rows, so those past the end repeat a row and carry no loss.
            rows = part + self._parts * np.arange(-(-len(pairs) // self._parts))
            own, rows = rows < len(pairs), rows % len(pairs)
            indices = np.flatnonzero(np.arange(layout.width) < (lengths[rows] * own)[:, None])
            filler = (0, -len(indices) % self._filler_unit if len(indices) else self._filler_unit)
            arrays = {
                "target": corpus.padded(pairs[rows], TARGET, layout.width),
                "k": np.where(is_n, layout.lengths, k)[rows],
                "uniform_copy": is_n[rows] & (model.copy_mode == "uniform" or layout.stretch),
                "loss_indices": np.pad(indices, filler),
                "loss_weights": np.pad(np.ones(len(indices), dtype=np.float32), filler),
                "tokens": np.array(tokens, dtype=np.float32),
                "token_keys": np.ascontiguousarray(token_keys[rows]),
                "feature_keys": feature_keys,
                "noise": noise[rows],
                "annotations": annotations[rows],
                "progress": np.array(progress, dtype=np.float64),
                "language": np.array(self._language),
            }
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            unfit = 0 if part else int((lengths == 0).sum())
            yield Batch(
                corpus.source.batch(source[rows], positions),
                for_objective=for_objective,
                phase=phase,
                num_unfit=unfit,
                **tensors,
            )

    def _annotations(self, pairs: Ints, source: Ints) -> Ints:
        corpus, annotator, width = (
            self._corpus,
            self._training_spec.objective.annotator,
            source.shape[1],
        )
        if corpus.annotations:
            return corpus.annotations.padded(pairs, SOURCE, width)
        if annotator:
            return annotator.guess(source, corpus.padded(pairs, TARGET, width))
        return source[:, :0]


class MixedTargetsLoader:
    """For a student that learns distilled targets in some stages, and the original in others."""

    def __init__(
        self, own: Corpus, original: Corpus, training_spec: TrainingSpec, group: ProcessGroup
    ) -> None:
        self._own, self._original = (
            BatchLoader(one, training_spec, group) for one in (own, original)
        )
        self._schedule = training_spec.schedule

    def for_step(self, step: int) -> list[Batch]:
        return (self._original if self._schedule.at(step).targets else self._own).for_step(step)


def _turns(lesson: TaskMix, rows: int, step: int) -> Ints:
    """Each row's task, by its place in the lesson. The rounding evens out over the steps."""
    if not lesson.weights:
        return (np.arange(rows) + step) % len(lesson.ks)
    places = (np.arange(rows) + step * GOLDEN_RATIO % 1) / rows
    return np.searchsorted(np.cumsum(lesson.weights[:-1]), places, side="right")


def _whole_groups(lengths: Ints, k: Ints, width: int) -> Layout:
    """A last group that was cut short would give the length away, so there is room for it."""
    k = np.where(k == 0, lengths, k)
    return Layout(lengths, max(width, int((-(-lengths // k) * k).max())))


def _keys(generator: np.random.Generator, *shape: int) -> np.ndarray:
    return generator.integers(-(2**31), 2**31, shape, dtype=np.int32) | 1


def sampling_probabilities(sizes: Sequence[int], temperature: float) -> NDArray[np.float64]:
    """Each corpus's chance: in proportion to its size at a temperature of 1, more even above."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return np.asarray(weights / weights.sum())


class PretrainingLoader:
    """The batches of pre-training. Each step draws from one of the auxiliary corpora."""

    def __init__(
        self,
        corpora: Sequence[Corpus],
        training_spec: TrainingSpec,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        assert training_spec.pretraining
        self._count = training_spec.pretraining.inner_steps + 1
        self._batches = [
            BatchLoader(own, training_spec, group, n) for n, own in enumerate(corpora, 1)
        ]
        chances = sampling_probabilities(
            [len(corpus) for corpus in corpora], training_spec.pretraining.temperature
        )
        # One draw a step, so a longer run begins as a shorter one does.
        draws = np.random.default_rng(training_spec.training.seed).random(training_spec.steps)
        self._corpus_at = np.searchsorted(chances.cumsum()[:-1], draws)
        self._turn_at = np.zeros(training_spec.steps, dtype=np.int64)
        for corpus in range(len(corpora)):
            own = self._corpus_at == corpus
            self._turn_at[own] = np.arange(own.sum())

    def for_step(self, step: int) -> list[Batch]:
        """The next batches in that corpus's own order: one for each inner step, and one more."""
        batches = self._batches[self._corpus_at[step]]
        first = int(self._turn_at[step]) * self._count
        return [batch for n in range(first, first + self._count) for batch in batches.at(n, [1])]
