"""Data loaders: the batches of each step, as a function of only the seed, the step and its tasks.

A task is a value of k, the number of tokens that the decoder predicts at once. The task k = N is
fully non-autoregressive (NAT), and is trained with the recipe's objective. A `Layout` gives each
pair's number of decoder positions, and the padded width of the batch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from trainers.curriculum.schedule import K, N, Schedule, TaskMix
from trainers.data.augmentation import augment_sources
from trainers.data.corpus import SOURCE, TARGET, Corpus, Ints
from trainers.data.order import BatchOrder
from trainers.data.vocabulary import EOS, Vocabulary
from trainers.model.transformer import Transformer, num_dropout_sites
from trainers.objectives.base import Layout, Objective
from trainers.objectives.context import Batch
from trainers.plugins import plugin_errors
from trainers.training.distributed import SINGLE_PROCESS, ProcessGroup
from trainers.training.spec import TrainingSpec

GOLDEN_RATIO = (1 + 5**0.5) / 2
NAT_K = 0
"""The stand-in for k = N in an integer array of tasks."""


class StepLoader(Protocol):
    """A source of the micro-batches for any training step."""

    def for_step(self, step: int) -> list[Batch]: ...


def dummy_batch(model: Transformer, objective: Objective) -> Batch:
    """Return a batch of a fixed, typical shape with zero loss weights, to trigger compiling."""
    rows = 48
    source_width = 20
    target_width = 24
    positions = 832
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
    """Builds this rank's micro-batches for each step from one corpus.

    `language` is 0 for the main corpus, and numbers the auxiliary corpora from 1. The sources
    are augmented only if their `vocabulary` is given.
    """

    def __init__(
        self,
        corpus: Corpus,
        spec: TrainingSpec,
        group: ProcessGroup = SINGLE_PROCESS,
        language: int = 0,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self._corpus = corpus
        self._vocabulary = vocabulary
        self._spec = spec
        self._group = group
        self._language = language
        training = spec.training
        self._order = BatchOrder(corpus, training.batch_tokens, training.seed)
        self.batches_per_epoch = self._order.batches_per_epoch
        self._num_shards = group.world_size * training.accumulation
        # Loss positions are padded to a multiple of this, so that few distinct shapes occur.
        self._pad_multiple = max(training.batch_tokens // self._num_shards // 16, 2)

    def for_step(self, step: int) -> list[Batch]:
        """Return the step's micro-batches, for the tasks that the curriculum schedules then."""
        return self.at(step, self._spec.schedule.at(step))

    def at(self, step: int, tasks: TaskMix | Sequence[K]) -> list[Batch]:
        """Return the step's micro-batches, with its sentence pairs divided among `tasks`.

        There are `training.accumulation` of them, and as many again if the objective needs the
        rows of k = N in batches of their own.
        """
        pairs, width = self._order.at(step)
        task_mix = tasks if isinstance(tasks, TaskMix) else TaskMix(tuple(tasks))
        k = _assign_tasks(task_mix, len(pairs), step)
        is_separate = (k == NAT_K) & (not self._spec.objective.shares_batch)
        num_tokens = int(self._corpus.lengths(pairs, TARGET).sum())
        rng = np.random.default_rng([self._spec.training.seed, step])
        batches: list[Batch] = []
        with plugin_errors(self._spec.objective.layout):
            for rows, for_objective in ((~is_separate, False), (is_separate, True)):
                if rows.any():
                    batches += self._collate(
                        pairs[rows], k[rows], width, for_objective, num_tokens, step, rng
                    )
        return batches

    def _collate(
        self,
        pairs: Ints,
        k: Ints,
        width: int,
        for_objective: bool,
        num_tokens: int,
        step: int,
        rng: np.random.Generator,
    ) -> Iterator[Batch]:
        """Pad the sentence pairs, draw their randomness, and yield this rank's shards of them.

        `pairs` holds corpus indices and `k` their tasks, both [rows]. `for_objective` marks rows of
        k = N that the objective lays out itself. `num_tokens` counts the whole step's target
        tokens. Randomness is drawn before sharding, so it does not depend on the world size.
        """
        corpus = self._corpus
        config = self._spec.model
        objective = self._spec.objective
        source = corpus.padded(pairs, SOURCE, width)
        augmentation = self._spec.training.augmentation
        has_token_labels = for_objective and objective.annotator
        if augmentation and self._vocabulary and not has_token_labels:
            source = augment_sources(source, augmentation, self._vocabulary, rng)
        is_nat = k == NAT_K
        if for_objective:
            layout = objective.layout(source, corpus.padded(pairs, TARGET, width))
        else:
            layout = _layout_in_whole_groups(corpus.lengths(pairs, TARGET), k, width)
        # A pair that does not fit the layout carries no loss.
        loss_lengths = layout.lengths if layout.fits is None else layout.lengths * layout.fits
        annotations = self._annotations(pairs, source) if for_objective else source[:, :0]

        feature_keys = _dropout_keys(rng, 2, num_dropout_sites(config), config.d_model)
        source_positions = corpus.source.positions(source)
        token_keys = _dropout_keys(rng, source_positions + layout.width, len(pairs), 1).swapaxes(
            0, 1
        )
        noise_channels = objective.noise_channels if for_objective else 0
        noise = rng.random((len(pairs), layout.width, noise_channels), np.float32)
        progress = self._spec.annealing_progress(step)
        phase = objective.loss_phase(progress) if for_objective else 0

        rows_per_shard = math.ceil(len(pairs) / self._num_shards)
        for shard in range(self._group.rank, self._num_shards, self._group.world_size):
            # Shards are of equal size, so rows past the end wrap around and carry no loss.
            slots = shard + self._num_shards * np.arange(rows_per_shard)
            rows = slots % len(pairs)
            shard_lengths = np.where(slots < len(pairs), loss_lengths[rows], 0)
            loss_indices, loss_weights = self._loss_positions(shard_lengths, layout.width)
            arrays = {
                "target": corpus.padded(pairs[rows], TARGET, layout.width),
                "k": np.where(is_nat, layout.lengths, k)[rows],
                "uniform_copy": is_nat[rows] & (config.copy_mode == "uniform" or layout.stretch),
                "loss_indices": loss_indices,
                "loss_weights": loss_weights,
                "tokens": np.array(num_tokens, dtype=np.float32),
                "token_keys": np.ascontiguousarray(token_keys[rows]),
                "feature_keys": feature_keys,
                "noise": noise[rows],
                "annotations": annotations[rows],
                "progress": np.array(progress, dtype=np.float64),
                "language": np.array(self._language),
            }
            yield Batch(
                corpus.source.batch(source[rows], source_positions),
                for_objective=for_objective,
                phase=phase,
                num_unfit=int((loss_lengths == 0).sum()) if shard == 0 else 0,
                **{name: torch.from_numpy(array) for name, array in arrays.items()},
            )

    def _loss_positions(self, lengths: Ints, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices of the first `lengths` positions of each row, and their weights.

        Both are padded with zeros to a non-zero multiple of `_pad_multiple`.
        """
        indices = np.flatnonzero(np.arange(width) < lengths[:, None])
        padding = -len(indices) % self._pad_multiple if len(indices) else self._pad_multiple
        weights = np.ones(len(indices), dtype=np.float32)
        return np.pad(indices, (0, padding)), np.pad(weights, (0, padding))

    def _annotations(self, pairs: Ints, source: Ints) -> Ints:
        """Return the objective's label for each source token, such as an alignment count.

        Labels that the corpus lacks are guessed. The result is [rows, source width], or [rows, 0]
        if the objective needs none.
        """
        width = source.shape[1]
        if self._corpus.annotations:
            return self._corpus.annotations.padded(pairs, SOURCE, width)
        annotator = self._spec.objective.annotator
        if annotator:
            return annotator.guess(source, self._corpus.padded(pairs, TARGET, width))
        return source[:, :0]


class MixedTargetsLoader:
    """A loader for a student that learns distilled targets in some stages, and the original ones in
    the stages that ask for them."""

    def __init__(self, distilled: BatchLoader, original: BatchLoader, schedule: Schedule) -> None:
        self._distilled = distilled
        self._original = original
        self._schedule = schedule

    def for_step(self, step: int) -> list[Batch]:
        loader = self._original if self._schedule.at(step).targets else self._distilled
        return loader.for_step(step)


def _assign_tasks(task_mix: TaskMix, num_rows: int, step: int) -> Ints:
    """Return each row's k, [num_rows]: round-robin, or in proportion to the mix's weights.

    The assignment is offset by the step, so that rounding evens out over the steps.
    """
    ks = np.array([NAT_K if k == N else k for k in task_mix.ks])
    if not task_mix.weights:
        return ks[(np.arange(num_rows) + step) % len(ks)]
    quantiles = (np.arange(num_rows) + step * GOLDEN_RATIO % 1) / num_rows
    return ks[np.searchsorted(np.cumsum(task_mix.weights[:-1]), quantiles, side="right")]


def _layout_in_whole_groups(lengths: Ints, k: Ints, min_width: int) -> Layout:
    """Return a layout wide enough to round each target up to whole groups of k tokens.

    A last group that was cut short would leak the target's length to the decoder.
    """
    group_sizes = np.where(k == NAT_K, lengths, k)
    num_groups = np.ceil(lengths / group_sizes)
    return Layout(lengths, max(min_width, int((num_groups * group_sizes).max())))


def _dropout_keys(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Return random odd int32 keys, from which the model derives its dropout masks."""
    return rng.integers(-(2**31), 2**31, shape, dtype=np.int32) | 1


def sampling_probabilities(sizes: Sequence[int], temperature: float) -> NDArray[np.float64]:
    """Return the probability of each corpus: proportional to size ** (1 / temperature)."""
    weights = (np.array(sizes) / max(sizes)) ** (1 / temperature)
    return np.asarray(weights / weights.sum())


class PretrainingLoader:
    """A loader for pre-training. Each step samples one of the auxiliary corpora."""

    def __init__(
        self, corpora: Sequence[Corpus], spec: TrainingSpec, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        assert spec.pretraining
        self._batches_per_step = spec.pretraining.inner_steps + 1
        self._loaders = [
            BatchLoader(corpus, spec, group, language) for language, corpus in enumerate(corpora, 1)
        ]
        sizes = [len(corpus) for corpus in corpora]
        probabilities = sampling_probabilities(sizes, spec.pretraining.temperature)
        # One draw per step, so a longer run begins as a shorter one does.
        draws = np.random.default_rng(spec.training.seed).random(spec.steps)
        self._corpus_indices = np.searchsorted(probabilities.cumsum()[:-1], draws)
        self._earlier_visits = np.zeros(spec.steps, dtype=np.int64)
        """The number of earlier steps that sampled the same corpus, for each step."""
        for index in range(len(corpora)):
            is_sampled = self._corpus_indices == index
            self._earlier_visits[is_sampled] = np.arange(is_sampled.sum())

    def for_step(self, step: int) -> list[Batch]:
        """Return the sampled corpus's next batches at k = 1: one per MAML inner step, plus one."""
        loader = self._loaders[self._corpus_indices[step]]
        first = int(self._earlier_visits[step]) * self._batches_per_step
        indices = range(first, first + self._batches_per_step)
        return [batch for index in indices for batch in loader.at(index, [1])]
