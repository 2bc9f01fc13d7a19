"""Muon (Jordan et al. 2024): momentum, made orthogonal, as the update of a matrix.

torch's own works on one matrix at a time and always in bf16, which many CPUs lack.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
QUINTIC = 3.4445, -4.7750, 2.0315


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """The matrices with each singular value brought near 1. [count, rows, columns]"""
    if matrices.size(1) > matrices.size(2):
        return orthogonalised(matrices.mT, dtype).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    a, b, c = QUINTIC
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)


class Muon:
    """Matrices of one shape are updated together."""

    def __init__(self, matrices: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        names = defaultdict[torch.Size, list[str]](list)
        for name, matrix in matrices.items():
            names[matrix.shape].append(name)
        self._dtype = dtype
        self._alike = {own[0]: [matrices[name] for name in own] for own in names.values()}
        self.momenta = {
            name: alike[0].new_zeros(len(alike), *alike[0].shape)
            for name, alike in self._alike.items()
        }
        """For each shape, by the name of its first matrix."""

    @torch.no_grad()
    def step(self, rate: Tensor, shrinkage: Tensor | None, overflowed: Tensor | None) -> None:
        """`shrinkage` is the share that weight decay takes. After an overflow nothing changes."""
        for name, alike in self._alike.items():
            momentum, (rows, columns) = self.momenta[name], alike[0].shape
            gradient = torch.stack([w.grad if w.grad is not None else 0 * w for w in alike])
            if overflowed is not None:  # decided on the device, as a CUDA graph needs
                gradient = torch.where(overflowed > 0, momentum, gradient)
            momentum.lerp_(gradient, 1 - MOMENTUM)
            nesterov = gradient.lerp_(momentum, MOMENTUM)
            update = orthogonalised(nesterov, self._dtype) * (rate * max(rows / columns, 1) ** 0.5)
            if shrinkage is not None:
                update += shrinkage * torch.stack(alike)
            if overflowed is not None:
                update *= overflowed == 0
            torch._foreach_sub_(alike, update.contiguous().unbind())
