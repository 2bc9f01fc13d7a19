"""Glancing (Qian et al. 2021): the worse a first pass does, the more of the reference is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from trainers.objectives.base import Objective
from trainers.settings import Share

if TYPE_CHECKING:
    from torch import Tensor

    from trainers.objectives.context import LossContext


class Glancing(Objective):
    """Cross-entropy with some target tokens revealed in the decoder's input, and left unscored.

    The glancing ratio anneals linearly from `glance_start` to `glance_end`.
    """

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
        glance_mask = self.glances(context, context.first_pass(), context.target)
        states = context.decode(context.target.where(glance_mask, context.inputs))
        context.add_cross_entropy(states, context.target, weight=~glance_mask)

    def glances(
        self,
        context: LossContext,
        first_pass: Tensor,
        reference: Tensor,
        eligible: Tensor | None = None,
    ) -> Tensor:
        """Return a random mask of the positions at which to reveal `reference`. [rows, width]

        A row gets the glancing ratio times the number of errors that the hidden states
        `first_pass` make. Only `eligible` positions count, which by default are those with a loss.
        """
        if eligible is None:
            eligible = context.loss_mask
        ratio = self.glance_start + context.progress * (self.glance_end - self.glance_start)
        is_error = (context.best_tokens(first_pass) != reference) & eligible
        num_glances = (ratio.float() * is_error.sum(1, keepdim=True)).long()
        noise = context.noise[:, :, 0].masked_fill(~eligible, float("inf"))
        ranks = noise.argsort(stable=True).argsort()
        return ranks < num_glances
