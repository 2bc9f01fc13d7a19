"""Packing: running a stack's position-wise operations on a batch's tokens, without its padding.

Between layers, the hidden states are one flat sequence. Only attention sees the padded layout.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

TOKEN_MULTIPLE = 64
"""The packed length is a multiple of this, since oneDNN generates a kernel for each shape."""


class Packing(NamedTuple):
    """A one-to-one map between some positions of a padded batch and a packed sequence."""

    positions: Tensor  # [tokens]; each packed token's flat position in the batch
    slots: Tensor  # [rows, length]; each position's index in the packed sequence, or else 0
    is_packed: Tensor  # [rows, length, 1]

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        """Pack the positions of `mask` [rows, length], and enough padding to round their number up.

        The shape depends on the mask's values, so this is for the CPU only.
        """
        num_tokens = int(mask.sum())
        num_tokens += -num_tokens % TOKEN_MULTIPLE
        order = (~mask).flatten().argsort(stable=True)
        ranks = order.argsort().view_as(mask)
        is_packed = ranks < num_tokens
        return cls(order[:num_tokens].clone(), ranks * is_packed, is_packed[:, :, None].clone())


def pack(x: Tensor, packing: Packing | None) -> Tensor:
    """Turn [rows, length, features] into [1, tokens, features]. None leaves `x` as it is."""
    return x if packing is None else _Pack.apply(x, *packing)


def unpack(x: Tensor, packing: Packing | None) -> Tensor:
    """Invert `pack`, with zeros at the positions that it left out."""
    return x if packing is None else _Unpack.apply(x, *packing)


def _to_packed(x: Tensor, packing: Packing) -> Tensor:
    # The result must not be a view, for which the first layer would be compiled apart.
    return x.flatten(0, 1)[None].index_select(1, packing.positions)


def _to_padded(x: Tensor, packing: Packing) -> Tensor:
    gathered = x[0].index_select(0, packing.slots.flatten())
    return gathered.view(*packing.slots.shape, -1) * packing.is_packed


class _Pack(torch.autograd.Function):
    """`pack`, whose gradient is a gather too. Autograd's scatter-add is not vectorised on CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *packing: Tensor) -> Tensor:
        ctx.save_for_backward(*packing)
        return _to_packed(x, Packing(*packing))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _to_padded(gradient, Packing(*ctx.saved_tensors)), None, None, None


class _Unpack(torch.autograd.Function):
    """`unpack`, as the transpose of `_Pack`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *packing: Tensor) -> Tensor:
        ctx.save_for_backward(*packing)
        return _to_padded(x, Packing(*packing))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _to_packed(gradient, Packing(*ctx.saved_tensors)), None, None, None
