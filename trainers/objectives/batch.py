"""The tensors that a loss is computed on."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

BY_ROW = ("source", "target", "k", "stretch", "token_keys", "noise", "annotations", "vectors")


@dataclass(frozen=True)
class Batch:
    source: Tensor  # [rows, source width]
    target: Tensor  # [rows, target width]
    k: Tensor  # [rows]; for the task N, the decoder's positions
    stretch: Tensor  # [rows]; whether the copied source is spread over k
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
    vectors: Tensor | None = None  # [rows, positions, width], unless the source is text
    phase: int = 0
    """The objective's `loss_phase` at this step."""
    unfit: int = 0
    """How many of the step's pairs did not fit in the objective's layout, if this is its first
    part. They carry no loss."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> Self:
        if device.type == "cpu":
            return self
        moved = {k: v.pin_memory().to(device, non_blocking=True) for k, v in self.tensors.items()}
        return self._with(moved)

    def split(self, count: int) -> list[Self]:
        """At most `count` batches whose losses add up to this one's. It does not wait for the
        device, so each lists all of its positions, and gives no weight to those without a loss."""
        if count == 1:
            return [self]
        flat = self.loss_weights.new_zeros(self.target.numel())
        weights = flat.index_add_(0, self.loss_indices, self.loss_weights).view_as(self.target)
        by_row = {name: own.chunk(count) for name, own in self.tensors.items() if name in BY_ROW}
        return [
            self._with(
                {name: chunks[part] for name, chunks in by_row.items()}
                | {"loss_indices": torch.arange(own.numel(), device=own.device)}
                | {"loss_weights": own.flatten()}
            )
            for part, own in enumerate(weights.chunk(count))
        ]

    def _with(self, tensors: dict[str, Any]) -> Self:
        return replace(self, **tensors)
