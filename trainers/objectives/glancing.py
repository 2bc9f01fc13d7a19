"""Glancing (Qian et al. 2021): the worse a first pass does, the more of the reference is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from trainers.objectives.base import Objective
from trainers.settings import Share

if TYPE_CHECKING:
    from torch import Tensor

    from trainers.objectives.context import LossContext


class Glancing(Objective):
    name = "glancing"
    capturable = True
    untimed: ClassVar[tuple[str, ...]] = ("glance_start", "glance_end")

    glance_start: Share = 0.5
    glance_end: Share = 0.3

    @property
    def noise_channels(self) -> int:
        return 1

    @property
    def cost(self) -> float:
        return 2

    @property
    def anneals(self) -> bool:
        return self.glance_start != self.glance_end

    def loss(self, context: LossContext) -> None:
        shown = self.glances(context, context.first_pass(), context.target)
        states = context.decode(context.target.where(shown, context.inputs))
        context.add_cross_entropy(states, context.target, weight=~shown)

    def glances(
        self, context: LossContext, first_pass: Tensor, wanted: Tensor, among: Tensor | None = None
    ) -> Tensor:
        """Which positions to show: at random, as many as the ratio times the sentence's errors."""
        among = context.loss_mask if among is None else among
        ratio = self.glance_start + context.progress * (self.glance_end - self.glance_start)
        wrong = (context.best_tokens(first_pass) != wanted) & among
        noise = context.noise[:, :, 0].masked_fill(~among, float("inf"))
        count = (ratio.float() * wrong.sum(1, keepdim=True)).long()
        return noise.argsort(stable=True).argsort() < count
