"""CTC on an upsampled source (Libovický and Helcl 2018), alone or with glancing."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field, Strict

from trainers.data.vocabulary import PAD
from trainers.objectives.base import DecodingSettings, Layout, Upsampled
from trainers.objectives.glancing import Glancing
from trainers.settings import Share

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext


class BlankPenalty(DecodingSettings):
    """The amount that decoding subtracts from the blank's logit, to lengthen the output."""

    blank_penalty: Annotated[float, Strict(), Field(ge=0, le=20)] = 1.0

    @classmethod
    def neutral(cls) -> dict[str, Any]:
        return {"blank_penalty": 0.0}


class CTC(Upsampled):
    """The CTC loss, replaced by a bigram loss for the last `bigram_share` of its steps."""

    name = "ctc"
    uses = ("decoding.blank_penalty",)  # it predicts no length, and always copies uniformly
    capturable = True
    collapses = True
    decoding_settings = BlankPenalty
    decoder_version = 2
    untimed: ClassVar[tuple[str, ...]] = ("bigram_share", "blank_penalty")
    optional_losses: ClassVar[dict[str, str]] = {"bigram loss": "bigram_share"}

    bigram_share: Share = 0.0

    @property
    def anneals(self) -> bool:
        return self.bigram_share > 0 or super().anneals

    def loss_phase(self, progress: float) -> int:
        """Return 0 for the CTC loss, and 1 for the bigram loss."""
        return 1 if self.bigram_share > 0 and progress >= 1 - self.bigram_share else 0

    @property
    def cost(self) -> float:
        return self.ratio

    def layout(self, source: NDArray[Any], target: NDArray[Any]) -> Layout:
        """Return the upsampled lengths, and which targets fit in them.

        A target needs a frame for each token but EOS, and one for a blank between equal tokens.
        """
        num_frames = self.frames((source != PAD).sum(1))
        num_tokens = (target != PAD).sum(1) - 1
        num_repeats = ((target[:, 1:] == target[:, :-1]) & (target[:, 1:] != PAD)).sum(1)
        fits = num_tokens + num_repeats <= num_frames
        return Layout(num_frames, self.frames(source.shape[1]), fits, stretch=True)

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.ctc.modeling import bigram_loss

        if context.phase:
            context.add(bigram_loss(context))
        else:
            self._add_ctc_loss(context)

    def _add_ctc_loss(self, context: LossContext) -> None:
        from trainers.objectives.ctc.modeling import add_ctc_loss

        add_ctc_loss(context)

    def decode(self, context: DecodingContext) -> list[Tokens]:
        from trainers.objectives.ctc.modeling import ctc_decode

        return ctc_decode(context, self.positions(context))

    def confidence(self, context: DecodingContext) -> Tensor:
        from trainers.objectives.ctc.modeling import apply_blank_penalty

        return context.confidence(self.copies(context), partial(apply_blank_penalty, context))


class CTCGlancing(CTC, Glancing):
    """CTC with glancing (Qian et al. 2021) at the best alignment of a first pass."""

    name = "ctc_glancing"
    untimed = (*CTC.untimed, *Glancing.untimed)

    @property
    def cost(self) -> float:
        return 2 * self.ratio

    def _add_ctc_loss(self, context: LossContext) -> None:
        from trainers.objectives.ctc.modeling import add_glancing_ctc_loss

        add_glancing_ctc_loss(context, self.glances)
