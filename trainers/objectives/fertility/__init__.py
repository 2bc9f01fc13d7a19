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
    head = "fertilities"

    def head_parameters(self) -> int:
        return (self.d_model + 1) * NUM_FERTILITIES

    def new_head(self, generator: Generator) -> nn.Module:
        from trainers.objectives.fertility.modeling import new_head

        return new_head(self.d_model, NUM_FERTILITIES)


class Aligner(Annotator):
    name = "alignments"
    remedy = "Install eflomal again on this machine, since it is built for one processor."

    def require_libraries(self) -> None:
        require_extra("fertility", "eflomal", "curriculum.objective: fertility")

    def annotate(self, corpus: Corpus) -> Iterator[list[int]]:
        from trainers.objectives.fertility.modeling import aligned_fertilities

        return aligned_fertilities(corpus)

    def guess(self, source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
        """The target's tokens, spread evenly."""
        is_token = source != PAD
        ends, tokens = is_token.cumsum(1), (target != PAD).sum(1, keepdims=True)
        return ends * tokens // ends[:, -1:] - (ends - is_token) * tokens // ends[:, -1:]


class Fertility(Objective):
    name = "fertility"
    uses = ()
    capturable, model_kind, annotator = True, WithFertilities, Aligner()

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.fertility.modeling import add_losses

        add_losses(context)

    def decode(self, context: DecodingContext) -> list[Tokens]:
        return context.write(self.copies(context))

    def copies(self, context: DecodingContext) -> Tensor:
        from trainers.objectives.fertility.modeling import fertility_candidates, fertility_scores

        scores = fertility_scores(context.model, context.memory)
        return fertility_candidates(scores, context.source, context.candidates)
