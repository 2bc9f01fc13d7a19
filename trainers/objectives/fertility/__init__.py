"""Fertilities (Gu et al. 2018): each source token is copied as often as it has target tokens.

In training, word alignments say how often that is, and the encoder learns to predict it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trainers.model.config import WithFertilities
from trainers.objectives.base import Objective

if TYPE_CHECKING:
    from torch import Tensor

    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext


class Fertility(Objective):
    name = "fertility"
    uses = ()
    capturable = needs_alignments = True
    model_kind = WithFertilities

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.fertility.loss import add_losses

        add_losses(context)

    def decode(self, context: DecodingContext) -> list[Tokens]:
        return context.write(self.fertilities(context))

    def fertilities(self, context: DecodingContext) -> Tensor:
        from trainers.objectives.fertility.decoding import candidates

        scores = context.model.fertility_scores(context.memory)
        return candidates(scores, context.source, context.candidates)
