"""Iterative refinement (Lee, Mansimov and Cho 2018), with one decoder for every pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, Strict

from trainers.objectives.base import Objective
from trainers.settings import Share

if TYPE_CHECKING:
    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext


class Refinement(Objective):
    """Cross-entropy averaged over `passes` decoder passes, each of which refines the one before.

    With probability `denoising`, a later pass refines a corrupted reference instead.
    """

    name = "refinement"
    uses = (*Objective.uses, "decoding.iterations")
    capturable = True
    untimed = ("passes", "denoising")

    passes: Annotated[int, Strict(), Field(ge=2, le=10)] = 2
    denoising: Share = 0.5

    @property
    def noise_channels(self) -> int:
        """Three per later pass: for its input, each token's corruption, and each random token."""
        return 3 * (self.passes - 1)

    @property
    def cost(self) -> float:
        return self.passes

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.refinement.modeling import add_refinement_loss

        add_refinement_loss(context, self.passes, self.denoising)

    def decode(self, context: DecodingContext) -> list[Tokens]:
        from trainers.objectives.refinement.modeling import refine

        return context.sentences(refine(context))
