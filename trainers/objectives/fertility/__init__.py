"""Fertilities (Gu et al. 2018): each source token is copied as often as it has target tokens.

In training, word alignments say how often that is, and the encoder learns to predict it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from trainers.data.vocabulary import PAD
from trainers.environment import require_extra
from trainers.model.config import ModelConfig
from trainers.objectives.base import Annotator, Objective

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Generator, Tensor, nn

    from trainers.data.corpus import Corpus
    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext

NUM_FERTILITIES = 50
"""A token can be copied from 0 to 49 times, as in Gu et al. (2018)."""


class WithFertilities(ModelConfig):
    """A model with the head that classifies each source token's fertility."""

    head = "fertilities"

    def head_parameters(self) -> int:
        return (self.d_model + 1) * NUM_FERTILITIES

    def new_head(self, generator: Generator) -> nn.Module:
        from trainers.objectives.fertility.modeling import new_head

        return new_head(self.d_model, NUM_FERTILITIES)


class Aligner(Annotator):
    """The annotator that labels each source token with its fertility, by word alignment."""

    name = "alignments"
    remedy = "Install eflomal again on this machine, since it is built for one processor."

    def require_libraries(self) -> None:
        require_extra("fertility", "eflomal", "curriculum.objective: fertility")

    def annotate(self, corpus: Corpus) -> Iterator[list[int]]:
        from trainers.objectives.fertility.modeling import aligned_fertilities

        return aligned_fertilities(corpus)

    def guess(self, source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """Return fertilities that spread the target's tokens evenly over the source's."""
        is_token = source != PAD
        ends = is_token.cumsum(1)  # each source token covers the interval [start, end)
        starts = ends - is_token
        source_lengths = ends[:, -1:]
        target_lengths = (target != PAD).sum(1, keepdims=True)
        return ends * target_lengths // source_lengths - starts * target_lengths // source_lengths


class Fertility(Objective):
    """Cross-entropy from a source copied by its fertilities, plus the loss of predicting them."""

    name = "fertility"
    uses = ()
    capturable = True
    model_kind = WithFertilities
    annotator = Aligner()

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.fertility.modeling import add_losses

        add_losses(context)

    def decode(self, context: DecodingContext) -> list[Tokens]:
        """Decode once, from each source token repeated as often as its predicted fertility."""
        return context.write(self.copies(context))

    def copies(self, context: DecodingContext) -> Tensor:
        """Return how many times each source token is copied, for each NPD candidate."""
        from trainers.objectives.fertility.modeling import fertility_candidates, fertility_scores

        scores = fertility_scores(context.model, context.memory)
        return fertility_candidates(scores, context.source, context.candidates)
