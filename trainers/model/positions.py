"""Rotary positions (Su et al. 2021): how well a query fits a key depends on their distance."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

BASE = 200
"""The usual 10,000 is for documents. Within a sentence, most of its features would hardly turn."""


class Rotation(NamedTuple):
    cos: Tensor  # [length, d_head / 2]
    sin: Tensor

    @classmethod
    def by(cls, angle: Tensor) -> Self:
        return cls(angle.cos(), angle.sin())


def rotated(x: Tensor, rotation: Rotation) -> Tensor:
    """Each feature of the first half turns with its partner in the second. [..., length, d_head]"""
    if torch.compiler.is_exporting():  # as one operation, since each costs a converted model time
        tables = (part.expand(x.size(0), -1, -1) for part in rotation)
        return torch.onnx.ops.rotary_embedding(x, *tables)
    (first, second), (cos, sin) = x.unflatten(-1, (2, -1)).unbind(-2), rotation
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


def frequencies(width: int, base: int) -> Tensor:
    return base ** -(torch.arange(0, width, 2) / width)
