"""The tensors that a loss is computed on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    source: Tensor  # [rows, source width]
    target: Tensor  # [rows, target width]
    k: Tensor  # [rows]; for the task N, the decoder's positions
    stretch: Tensor  # [rows]; whether the copied source is spread over k
    loss_indices: Tensor  # [n]; the flat positions that carry a loss, then some filler
    loss_weights: Tensor  # [n]; 1 for those positions, 0 for filler
    tokens: Tensor  # scalar; the target tokens of the whole step, over all processes
    token_keys: Tensor  # [rows, both widths, 1]; for dropout
    feature_keys: Tensor  # [2, sites, d_model]; for dropout
    noise: Tensor  # [rows, target width, channels]; uniform in [0, 1)
    progress: Tensor  # scalar, in fp64
    for_objective: bool
    """Whether these are the task N's rows, set apart for its objective."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device) -> Self:
        if device.type == "cpu":
            return self
        moved = {k: v.pin_memory().to(device, non_blocking=True) for k, v in self.tensors.items()}
        return replace(self, for_objective=self.for_objective, **moved)
