"""A training batch, and the context in which an objective computes its loss on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.caching import cached_property
from trainers.data.sources.base import SourceBatch
from trainers.data.vocabulary import PAD
from trainers.decoding.search import fast_argmax
from trainers.model.layers import DropoutKeys
from trainers.model.tasks import decoder_input
from trainers.model.transformer import Transformer

PER_ROW_FIELDS = ("target", "k", "uniform_copy", "token_keys", "noise", "annotations")
LENGTH_WEIGHT = 0.1
FusedLoss = Callable[..., tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Batch:
    """The tensors that a loss is computed on."""

    source: SourceBatch
    target: Tensor  # [rows, target width]
    k: Tensor  # [rows]; for the task N, the decoder's positions
    uniform_copy: Tensor  # [rows]; whether the copied source is spread over k
    loss_indices: Tensor  # [n]; the flat positions that carry a loss, then some filler
    loss_weights: Tensor  # [n]; 1 for those positions, 0 for filler
    tokens: Tensor  # scalar; the target tokens of the whole step, over all processes
    token_keys: Tensor  # [rows, the encoder's and the decoder's positions, 1]; for dropout
    feature_keys: Tensor  # [2, sites, d_model]; for dropout
    noise: Tensor  # [rows, target width, channels]; uniform in [0, 1)
    annotations: Tensor  # [rows, source width], or no columns unless there is an annotator
    progress: Tensor  # scalar, in fp64
    language: Tensor  # scalar; 0, or in pre-training, the number of the auxiliary corpus
    for_objective: bool
    """Whether these are the task N's rows, set apart for its objective."""
    phase: int = 0
    """The objective's `loss_phase` at this step."""
    num_unfit: int = 0
    """How many of the step's pairs did not fit in the objective's layout, if this is its first
    part. They carry no loss."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Every tensor by name, the source's included."""
        fields = self.source._asdict() | vars(self)
        return {name: value for name, value in fields.items() if isinstance(value, Tensor)}

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply a function to each tensor."""
        tensors: dict[str, Any] = {
            name: function(value) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, source=self.source.map(function), **tensors)

    def to(self, device: torch.device) -> Self:
        if device.type == "cpu":
            return self
        return self.map(lambda tensor: tensor.pin_memory().to(device, non_blocking=True))

    def split(self, count: int) -> list[Self]:
        """Split the rows into at most `count` batches whose losses add up to this one's.

        To avoid waiting for the device, each lists all of its positions in `loss_indices`, and
        gives no weight to those without a loss.
        """
        if count == 1:
            return [self]
        flat = self.loss_weights.new_zeros(self.target.numel())
        weights = flat.index_add_(0, self.loss_indices, self.loss_weights).view_as(self.target)
        size = math.ceil(len(weights) / count)
        slices = (slice(start, start + size) for start in range(0, len(weights), size))
        return [self._select(rows, weights[rows].flatten()) for rows in slices]

    def _select(self, rows: slice, loss_weights: Tensor) -> Self:
        return replace(
            self,
            source=self.source.map(lambda tensor: tensor[rows]),
            loss_indices=torch.arange(len(loss_weights), device=loss_weights.device),
            loss_weights=loss_weights,
            **{name: getattr(self, name)[rows] for name in PER_ROW_FIELDS},
        )


class LossContext:
    """An encoded batch, with what an objective may do with the model. Nothing waits for the device.

    Tokens and masks are [rows, width], and states [rows, width, d_model].
    """

    def __init__(
        self,
        model: Transformer,
        batch: Batch,
        dropout: list[DropoutKeys | None],
        fused_loss: FusedLoss,
        label_smoothing: Tensor,
    ) -> None:
        self.source = model.source_tokens(batch.source)
        self.target = batch.target
        self.inputs = decoder_input(self.source, batch.target, batch.k, batch.uniform_copy)
        """The decoder's usual input, which at k = N is the copied source."""
        self.noise = batch.noise
        """The step's random numbers, uniform in [0, 1). [rows, width, noise_channels]"""
        self.annotations = batch.annotations
        """A number for each source token, if the objective has an `annotator`."""
        self.lengths = batch.k
        """The decoder's positions for each row."""
        self.progress = batch.progress
        """It runs from 0 at the first step of N to 1 at the end, if the objective `anneals`."""
        self.phase = batch.phase
        self.embedding, self.label_smoothing = model.embedding.weight, label_smoothing
        self.losses: list[Tensor] = []
        self.gradients: list[tuple[Tensor, Tensor]] = []
        """Tensors, each with the summed loss's gradient by it: where the backward pass starts."""
        self.model, self._batch, self._fused_loss = model, batch, fused_loss
        self.memory = model.encode(batch.source, dropout=dropout[0], language=batch.language)
        self._dropout = dropout[1]

    @cached_property
    def loss_mask(self) -> Tensor:
        """The positions that carry a loss."""
        return self._scatter(self._batch.loss_weights) > 0

    def decode(self, inputs: Tensor) -> Tensor:
        """The decoder's states for these tokens."""
        return self.model.decode(inputs, self._batch.k, self.memory, self._dropout)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.logits(states)

    @torch.no_grad()
    def first_pass(self) -> Tensor:
        """The states for the copied source, with no gradient."""
        return self.decode(self.inputs)

    @torch.no_grad()
    def best_tokens(self, states: Tensor) -> Tensor:
        """What the model would write at each position that carries a loss."""
        tokens = fast_argmax(self.logits(self._gather(states)))
        return self._scatter(tokens * self._batch.loss_weights.long())

    def add_cross_entropy(
        self, states: Tensor, target: Tensor, weight: Tensor | None = None
    ) -> None:
        """Add the label-smoothed loss at each position of `loss_mask`, times its `weight`."""
        states, weights = self._gather(states), self._batch.loss_weights
        weights = weights if weight is None else weights * self._gather(weight)
        with torch.no_grad():
            loss, *gradients = self._fused_loss(
                states.detach(), self.embedding, self._gather(target), weights, self.label_smoothing
            )
        self.add_with_gradients(loss, *zip((states, self.embedding), gradients, strict=True))

    def add_length_loss(self) -> None:
        predicted = self.model.predicted_lengths(self.memory, self.source)
        lengths, weight = (self.target != PAD).sum(1), LENGTH_WEIGHT * self.loss_mask.any(1)
        self.add((F.smooth_l1_loss(predicted, lengths.float(), reduction="none") * weight).sum())

    def add(self, loss: Tensor) -> None:
        """Add a scalar that autograd can differentiate."""
        self.add_with_gradients(loss.detach(), (loss, torch.ones_like(loss)))

    def add_with_gradients(self, loss: Tensor, *gradients: tuple[Tensor, Tensor]) -> None:
        """Add a loss whose gradients have been worked out by hand."""
        self.losses.append(loss)
        self.gradients += gradients

    def _gather(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self._batch.loss_indices)

    def _scatter(self, values: Tensor) -> Tensor:
        """The inverse of `_gather`, for values that are 0 at the filler."""
        flat = values.new_zeros(self.inputs.numel())
        return flat.index_add_(0, self._batch.loss_indices, values).view_as(self.inputs)
