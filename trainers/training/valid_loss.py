"""The validation loss: the current training loss, on a fixed sample of the validation set."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from trainers.caching import cached_property
from trainers.curriculum.schedule import N, TaskMix
from trainers.data.corpus import Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE
from trainers.objectives.context import LossContext
from trainers.plugins import plugin_errors
from trainers.progress import CurvePoint
from trainers.training.batches import BatchLoader
from trainers.training.cross_entropy import loss_and_gradients
from trainers.training.gradients import add_loss
from trainers.training.spec import TrainingSpec

MAX_PAIRS = 200
BATCH_TOKENS = 1024


class ValidLoss:
    """Computes the validation loss. Its seed and batching are fixed, so runs are comparable."""

    def __init__(self, spec: TrainingSpec, dataset: Dataset) -> None:
        overrides = {"seed": 0, "batch_tokens": BATCH_TOKENS, "accumulation": 1}
        self._spec = replace(spec, training=spec.training.model_copy(update=overrides))
        self._dataset = dataset

    def __call__(self, model: Transformer, step: int) -> CurvePoint:
        """Return the loss per token, without dropout, on the tasks that were just trained.

        A task is a value of k, the number of tokens predicted at once; N is the whole sentence.
        `valid_loss` divides the sample among the tasks, as a training batch does, and
        `k_valid_loss/K` has all of it at one k. A loss that cannot be computed is left out.
        """
        if not self._loader:
            return {}
        task_mix = self._spec.schedule.at(step - 1)
        mixes = {"valid_loss": replace(task_mix, targets=None)}
        mixes |= {f"k_valid_loss/{k}": TaskMix.of([k]) for k in task_mix.ks}
        if self._spec.objective.annotator:
            # Labels from word alignments exist only for the training corpus.
            mixes = {name: mix for name, mix in mixes.items() if N not in mix.ks}
        # A stage with one task needs only one pass for both of its metrics.
        distinct_mixes = dict.fromkeys(mixes.values())
        losses = {mix: self._mean_loss(model, self._loader, mix) for mix in distinct_mixes}
        return {name: losses[mix] for name, mix in mixes.items()}

    def _mean_loss(self, model: Transformer, loader: BatchLoader, task_mix: TaskMix) -> float:
        """Return the mean loss per token over the loader's batches, at these tasks."""
        objective = self._spec.objective
        smoothing = torch.tensor(self._spec.training.label_smoothing, device=model.device)
        total = 0.0
        # The layers may be compiled, and these shapes would have them compiled again.
        with torch.compiler.set_stance("force_eager"), plugin_errors(objective.loss):
            for index in range(loader.batches_per_epoch):
                for cpu_batch in loader.at(index, task_mix):
                    batch = cpu_batch.to(model.device)
                    context = LossContext(model, batch, [None, None], loss_and_gradients, smoothing)
                    add_loss(objective if batch.for_objective else DEFAULT_OBJECTIVE, context)
                    total += float(sum(context.losses) / batch.tokens)
        return round(total / loader.batches_per_epoch, 4)

    @cached_property
    def _loader(self) -> BatchLoader | None:
        """A loader of evenly spaced validation pairs, each with its first reference.

        Pairs over the maximum length are left out, and it is None if that leaves none.
        """
        dataset = self._dataset
        sources, reference_sets = dataset.held_out("valid")
        stride = math.ceil(len(sources) / MAX_PAIRS)
        target_ids = dataset.vocabulary.encode_targets(
            [references[0] for references in reference_sets[::stride]]
        )
        source_ids = dataset.source.encode(sources[::stride], dataset.vocabulary)
        pairs = [
            pair
            for pair in zip(source_ids, target_ids, strict=True)
            if max(map(len, pair)) <= dataset.max_length
        ]
        if not pairs:
            return None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # The corpus is memory-mapped, and a mapping outlives its file.
            write_corpus(Path(scratch), pairs)
            return BatchLoader(Corpus(Path(scratch), source=dataset.source), self._spec)
