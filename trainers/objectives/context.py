"""A training batch, and the context in which an objective computes its loss on it.

Each row trains a task k, which predicts k tokens per step. The task N predicts the whole sentence
at once, and an objective is that task's loss.
"""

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
from trainers.model.packing import Packing
from trainers.model.tasks import decoder_input, whole_groups_mask
from trainers.model.transformer import Transformer

PER_ROW_FIELDS = ("target", "k", "uniform_copy", "token_keys", "noise", "annotations")
LENGTH_LOSS_WEIGHT = 0.1
FusedLoss = Callable[..., tuple[Tensor, Tensor, Tensor]]
"""A function of (states, embedding, target, weights, label smoothing) that returns the summed
cross-entropy, and its gradients with respect to the states and to the embedding."""


@dataclass(frozen=True)
class Batch:
    """The tensors that a loss is computed on."""

    source: SourceBatch
    target: Tensor  # [rows, target width]
    k: Tensor  # [rows]; tokens per step, which for the task N is the decoder's length
    uniform_copy: Tensor  # [rows]; whether the copied source is spread over k
    loss_indices: Tensor  # [n]; the flat positions that carry a loss, then some filler
    loss_weights: Tensor  # [n]; 1 for those positions, 0 for filler
    tokens: Tensor  # scalar; the number of target tokens in the whole step, over all ranks
    token_keys: Tensor  # [rows, the encoder's and the decoder's positions, 1]; for dropout
    feature_keys: Tensor  # [2, sites, d_model]; for dropout
    noise: Tensor  # [rows, target width, channels]; uniform in [0, 1)
    annotations: Tensor  # [rows, source width], or no columns unless there is an annotator
    progress: Tensor  # scalar, in fp64; the objective's annealing, from 0 to 1
    language: Tensor  # scalar; 0, or in pre-training, the number of the auxiliary corpus
    for_objective: bool
    """Whether these are the task N's rows, set apart for its objective."""
    phase: int = 0
    """The objective's `loss_phase` at this step."""
    num_unfit: int = 0
    """The number of the step's pairs whose target does not fit in the decoder's length, and which
    therefore carry no loss. Only the first part of a step has this count."""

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

    def with_bucketed_loss(self) -> Self:
        """Pad the loss positions to a multiple of a quarter of the batch, so that shapes recur."""
        bucket_size = math.ceil(self.target.numel() / 4)
        padding = (0, -len(self.loss_indices) % bucket_size)
        return replace(
            self,
            loss_indices=F.pad(self.loss_indices, padding),
            loss_weights=F.pad(self.loss_weights, padding),
        )

    def split(self, count: int) -> list[Self]:
        """Split the rows into at most `count` batches whose losses add up to this one's.

        To avoid waiting for the device, each lists all of its positions in `loss_indices`, and
        gives no weight to those without a loss.
        """
        if count == 1:
            return [self]
        zeros = self.loss_weights.new_zeros(self.target.numel())
        weights = zeros.index_add_(0, self.loss_indices, self.loss_weights).view_as(self.target)
        size = math.ceil(len(weights) / count)
        slices = (slice(start, start + size) for start in range(0, len(weights), size))
        return [self._select(rows, weights[rows].flatten()) for rows in slices]

    def _select(self, rows: slice, loss_weights: Tensor) -> Self:
        """Return these rows as a batch, with a loss weight for each of their positions."""
        return replace(
            self,
            source=self.source.map(lambda tensor: tensor[rows]),
            loss_indices=torch.arange(len(loss_weights), device=loss_weights.device),
            loss_weights=loss_weights,
            **{name: getattr(self, name)[rows] for name in PER_ROW_FIELDS},
        )


class LossContext:
    """An encoded batch, with the operations that an objective's loss may use.

    Tokens and masks are [rows, width], and hidden states [rows, width, d_model]. No operation
    synchronises with the device.
    """

    def __init__(
        self,
        model: Transformer,
        batch: Batch,
        dropout: list[DropoutKeys | None],
        fused_loss: FusedLoss,
        label_smoothing: Tensor,
        packed: bool = False,
    ) -> None:
        """Run the encoder. `dropout` has the encoder's keys and the decoder's.

        If `packed`, the layers skip the padding, and the positions that no loss depends on.
        """
        self.model = model
        self.source = model.source_tokens(batch.source)
        self.target = batch.target
        self.inputs = decoder_input(self.source, batch.target, batch.k, batch.uniform_copy)
        """The decoder's usual input, which at k = N is the copied source."""
        self.noise = batch.noise
        """The step's random numbers, uniform in [0, 1). [rows, width, noise_channels]"""
        self.annotations = batch.annotations
        """An integer label for each source token, if the objective has an `annotator`."""
        self.lengths = batch.k
        """The number of decoder positions of each row."""
        self.progress = batch.progress
        """The progress from 0 at the first step of N to 1 at the end, if the loss `anneals`."""
        self.phase = batch.phase
        self.embedding = model.output_embedding
        self.label_smoothing = label_smoothing
        self.losses: list[Tensor] = []
        self.gradients: list[tuple[Tensor, Tensor]] = []
        """The roots of the backward pass: tensors, each with the loss's gradient for it."""
        self._batch = batch
        self._fused_loss = fused_loss
        encoder_dropout, self._decoder_dropout = dropout
        source_packing = Packing.from_mask(batch.source.mask) if packed else None
        self._target_packing = self._pack_decoder_positions() if packed else None
        self.memory = model.encode(
            batch.source, dropout=encoder_dropout, language=batch.language, packing=source_packing
        )

    @cached_property
    def loss_mask(self) -> Tensor:
        """A mask of the positions that carry a loss."""
        return self._scatter(self._batch.loss_weights) > 0

    def decode(self, inputs: Tensor) -> Tensor:
        """Return the decoder's hidden states for these tokens."""
        return self.model.decode(
            inputs, self._batch.k, self.memory, self._decoder_dropout, self._target_packing
        )

    def logits(self, states: Tensor) -> Tensor:
        return self.model.logits(states)

    @torch.no_grad()
    def first_pass(self) -> Tensor:
        """Return the hidden states for the copied source, with no gradient."""
        return self.decode(self.inputs)

    @torch.no_grad()
    def best_tokens(self, states: Tensor) -> Tensor:
        """Return the likeliest token at each position of `loss_mask`, and 0 elsewhere."""
        tokens = fast_argmax(self.logits(self._gather(states)))
        return self._scatter(tokens * self._batch.loss_weights.long())

    def add_cross_entropy(
        self, states: Tensor, target: Tensor, weight: Tensor | None = None
    ) -> None:
        """Add the label-smoothed loss at each position of `loss_mask`, times its `weight`."""
        states = self._gather(states)
        weights = self._batch.loss_weights
        if weight is not None:
            weights = weights * self._gather(weight)
        with torch.no_grad():
            loss, states_grad, embedding_grad = self._fused_loss(
                states.detach(), self.embedding, self._gather(target), weights, self.label_smoothing
            )
        self.add_with_gradients(loss, (states, states_grad), (self.embedding, embedding_grad))

    def add_length_loss(self) -> None:
        """Add the length predictor's smooth L1 loss, over the rows that carry any loss."""
        predicted = self.model.predicted_lengths(self.memory, self.source)
        target_lengths = (self.target != PAD).sum(1).float()
        weights = LENGTH_LOSS_WEIGHT * self.loss_mask.any(1)
        self.add((F.smooth_l1_loss(predicted, target_lengths, reduction="none") * weights).sum())

    def add(self, loss: Tensor) -> None:
        """Add a scalar loss that autograd can differentiate."""
        self.add_with_gradients(loss.detach(), (loss, torch.ones_like(loss)))

    def add_with_gradients(self, loss: Tensor, *gradients: tuple[Tensor, Tensor]) -> None:
        """Add a loss whose gradients were computed by hand, as pairs of (tensor, gradient)."""
        self.losses.append(loss)
        self.gradients += gradients

    def _pack_decoder_positions(self) -> Packing:
        """Pack the groups that carry a loss. A row without any keeps its first."""
        lengths = self.loss_mask.sum(1).clamp(min=1)
        return Packing.from_mask(whole_groups_mask(lengths, self._batch.k, self.target.size(1)))

    def _gather(self, values: Tensor) -> Tensor:
        """Select the batch's loss positions from [rows, width, …]. [positions, …]"""
        return values.flatten(0, 1).index_select(0, self._batch.loss_indices)

    def _scatter(self, values: Tensor) -> Tensor:
        """Invert `_gather`, with 0 elsewhere. `values` must be 0 at the filler positions."""
        zeros = values.new_zeros(self.inputs.numel())
        return zeros.index_add_(0, self._batch.loss_indices, values).view_as(self.inputs)
