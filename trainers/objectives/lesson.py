"""One batch, encoded: what an objective may do with the model. Nothing waits for the device."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.tokens import PAD
from trainers.decoding.selection import best_token
from trainers.model.dropout import Dropout
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer
from trainers.training.batches import Batch

LENGTH_WEIGHT = 0.1
Loss = Callable[..., tuple[Tensor, Tensor, Tensor]]


class Lesson:
    def __init__(
        self,
        model: Transformer,
        batch: Batch,
        dropout: list[Dropout | None],
        loss: Loss,
        smoothing: Tensor,
    ) -> None:
        self.batch, self.embedding, self.smoothing = batch, model.embedding.weight, smoothing
        self._model, self._dropout, self._loss = model, dropout[1], loss
        self._memory = model.encode(batch.source, dropout[0])
        self.inputs = decoder_input(batch.source, batch.target, batch.k, batch.stretch)
        self.losses: list[Tensor] = []
        self.gradients: list[tuple[Tensor, Tensor]] = []
        """Tensors, each with the summed loss's gradient by it: where the backward pass starts."""

    @cached_property
    def live(self) -> Tensor:
        """The positions that carry a loss. [rows, width]"""
        return self._placed(self.batch.real) > 0

    def decode(self, inputs: Tensor) -> Tensor:
        return self._model.decode(inputs, self.batch.k, self._memory, self._dropout)

    @torch.no_grad()
    def best_tokens(self, states: Tensor) -> Tensor:
        """What the model would write at each live position. [rows, width]"""
        tokens = best_token(self._model.logits(self._scored(states)))
        return self._placed(tokens * self.batch.real.long())

    def add_cross_entropy(
        self, states: Tensor, target: Tensor, weight: Tensor | None = None
    ) -> None:
        """At each live position, times its `weight`."""
        states, real = self._scored(states), self.batch.real
        weights = real if weight is None else real * self._scored(weight)
        with torch.no_grad():
            loss, *gradients = self._loss(
                states.detach(), self.embedding, self._scored(target), weights, self.smoothing
            )
        self.add(loss, *zip((states, self.embedding), gradients, strict=True))

    def add_length_loss(self) -> None:
        predicted = self._model.predicted_lengths(self._memory)
        lengths, weight = (self.batch.target != PAD).sum(1), LENGTH_WEIGHT * self.live.any(1)
        loss = (F.smooth_l1_loss(predicted, lengths.float(), reduction="none") * weight).sum()
        self.add(loss.detach(), (loss, torch.ones_like(loss)))

    def add(self, loss: Tensor, *gradients: tuple[Tensor, Tensor]) -> None:
        self.losses.append(loss)
        self.gradients += gradients

    def _scored(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self.batch.scored)

    def _placed(self, values: Tensor) -> Tensor:
        """The inverse of `_scored`, for values that are 0 at the filler."""
        flat = values.new_zeros(self.inputs.numel())
        return flat.index_add_(0, self.batch.scored, values).view_as(self.inputs)
