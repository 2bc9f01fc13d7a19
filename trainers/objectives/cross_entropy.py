"""The objective of Liu et al. (2020), and of every finite k."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trainers.objectives.base import Objective

if TYPE_CHECKING:
    from trainers.objectives.context import LossContext


class CrossEntropy(Objective):
    name = "cross_entropy"
    capturable = shares_batch = True

    def loss(self, context: LossContext) -> None:
        context.add_cross_entropy(context.decode(context.inputs), context.target)

    def stored_name(self, copy_mode: str, span: tuple[int, int]) -> object:
        """Every model trains on this loss, so its version is NUMERICS_VERSION."""
        return copy_mode
