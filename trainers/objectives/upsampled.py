"""What CTC and the DA-Transformer share: more positions than the target needs, and no length."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import Field, Strict

from trainers.data.tokens import PAD
from trainers.objectives.base import Objective

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from trainers.decoding.nat import DecodingContext

Lengths = TypeVar("Lengths", int, "NDArray[Any]", "Tensor")
Upsample = Annotated[float, Strict(), Field(ge=1, le=8)]


class Upsampled(Objective):
    upsample: Upsample = 2.0

    def frames(self, source_lengths: Lengths) -> Lengths:
        """How many positions the decoder gets. In whole numbers, so that every device agrees."""
        return (source_lengths * round(100 * self.upsample) + 99) // 100

    def positions(self, context: DecodingContext) -> Tensor:
        return self.frames((context.source != PAD).sum(1))

    def fertilities(self, context: DecodingContext) -> Tensor:
        from trainers.model.tasks import copy_counts

        return copy_counts(context.source, self.positions(context), stretch=True)
