"""The loss that a model is being trained on, for a fixed sample of the validation set."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from trainers.caching import cached_property
from trainers.curriculum.schedule import N
from trainers.data.corpus import Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.model.transformer import Transformer
from trainers.objectives import DEFAULT_OBJECTIVE
from trainers.objectives.context import LossContext
from trainers.plugins import plugin_errors
from trainers.progress import CurvePoint
from trainers.training.batches import BatchLoader
from trainers.training.gradients import add_loss, loss_and_gradients
from trainers.training.spec import TrainingSpec

MOST_PAIRS, BATCH_TOKENS = 200, 1024


class ValidLoss:
    def __init__(self, training_spec: TrainingSpec, dataset: Dataset) -> None:
        same_for_all = {"seed": 0, "batch_tokens": BATCH_TOKENS, "accumulation": 1}
        training = training_spec.training.model_copy(update=same_for_all)
        self._training_spec, self._dataset = replace(training_spec, training=training), dataset

    def __call__(self, model: Transformer, step: int) -> CurvePoint:
        """Per token of the first references, at the tasks before `step`, without dropout."""
        training_spec, lesson = self._training_spec, self._training_spec.schedule.at(step - 1)
        if not self._batches or (N in lesson.ks and training_spec.objective.annotator):
            return {}  # only the training corpus is annotated
        smoothing = torch.tensor(training_spec.training.label_smoothing, device=model.device)
        total, steps = 0.0, range(self._batches.batches_per_epoch)
        # The layers may be compiled, and these shapes would have them compiled again.
        with torch.compiler.set_stance("force_eager"), plugin_errors(training_spec.objective.loss):
            for batch in (
                own.to(model.device) for n in steps for own in self._batches.at(n, lesson)
            ):
                context = LossContext(model, batch, [None, None], loss_and_gradients, smoothing)
                add_loss(
                    training_spec.objective if batch.for_objective else DEFAULT_OBJECTIVE, context
                )
                total += float(sum(context.losses) / batch.tokens)
        return {"valid_loss": round(total / len(steps), 4)}

    @cached_property
    def _batches(self) -> BatchLoader | None:
        dataset = self._dataset
        sources, references = dataset.held_out("valid")
        stride, vocabulary = -(-len(sources) // MOST_PAIRS), dataset.vocabulary
        targets = vocabulary.encode([own[0] for own in references[::stride]])
        pairs = zip(dataset.source.encode(sources[::stride], vocabulary), targets, strict=True)
        if not (fitting := [pair for pair in pairs if max(map(len, pair)) <= dataset.max_length]):
            return None
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            # What is mapped outlives its file.
            write_corpus(Path(scratch), fitting)
            return BatchLoader(Corpus(Path(scratch), source=dataset.source), self._training_spec)
