"""What CTC and the DA-Transformer share: more positions than the target needs, and no length."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, Strict

from trainers.data.vocabulary import PAD
from trainers.objectives.base import Objective

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from trainers.decoding.nat import DecodingContext

Lengths = TypeVar("Lengths", int, "NDArray[Any]", "Tensor")
LEAST, MOST = 1.5, 8


class Upsampled(Objective):
    unfit_remedy = "Set curriculum.upsample to auto, or check the corpus."

    upsample: Annotated[float, Strict(), Field(ge=1, le=MOST)] | Literal["auto"] = "auto"

    @property
    def ratio(self) -> float:
        """The decoder's positions for each source token."""
        return LEAST if self.upsample == "auto" else self.upsample

    def sized(self, stretch: float) -> Self:
        """`auto` is the next quarter above what the corpus needs. More would only cost time."""
        if self.upsample != "auto":
            return self
        upsample = min(max((int(4 * stretch) + 1) / 4, LEAST), float(MOST))
        return self.model_copy(update={"upsample": upsample})

    def without_outgrown(self, inherited: Mapping[str, Any], stretch: float) -> Self:
        """A ratio that is large enough stays, since the weights were trained with it."""
        if inherited.get("upsample") == self.upsample and self.ratio < stretch:
            return self.model_copy(update={"upsample": "auto"})
        return self

    def frames(self, source_lengths: Lengths) -> Lengths:
        """How many positions the decoder gets. In whole numbers, so that every device agrees."""
        return (source_lengths * round(100 * self.ratio) + 99) // 100

    def positions(self, context: DecodingContext) -> Tensor:
        return self.frames((context.source != PAD).sum(1))

    def copies(self, context: DecodingContext) -> Tensor:
        from trainers.model.tasks import copy_counts

        return copy_counts(context.source, self.positions(context), stretch=True)
