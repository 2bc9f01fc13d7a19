"""The DA-Transformer (Huang et al. 2022): a translation is a path through the decoder's positions.

Each position is a vertex with a token, and with links to later vertices. The paper's decoder reads
placeholders; ours reads the upsampled source, as under CTC, so that it can start from a curriculum.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from trainers.data.vocabulary import PAD
from trainers.model.config import ModelConfig
from trainers.objectives.base import DecodingSettings, Layout, Upsampled
from trainers.objectives.glancing import Glancing
from trainers.settings import Share, Switch

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Generator, Tensor, nn

    from trainers.decoding.nat import DecodingContext
    from trainers.decoding.sequences import Tokens
    from trainers.objectives.context import LossContext


class WithLinks(ModelConfig):
    """A model with the head that scores the links between vertices."""

    head = "links"

    def head_parameters(self) -> int:
        return 2 * self.d_model * (2 * self.d_model + self.heads)

    def new_head(self, generator: Generator) -> nn.Module:
        from trainers.objectives.dag.modeling import Links

        return Links(self, generator)


class PathSettings(DecodingSettings):
    """The search for a path, and whether it penalises the same token twice in a row."""

    strategy: Literal["lookahead", "viterbi"] = "lookahead"
    avoid_repeats: Switch = True

    @classmethod
    def neutral(cls) -> dict[str, Any]:
        return super().neutral() | {"avoid_repeats": False}


class DAG(Upsampled, Glancing):
    """The likelihood of the target summed over all paths, trained with glancing."""

    name = "dag"
    uses = ("decoding.strategy", "decoding.avoid_repeats")
    capturable = True
    model_kind = WithLinks
    decoding_settings = PathSettings
    untimed = (*Glancing.untimed, "avoid_repeats")

    glance_end: Share = 0.1

    @property
    def cost(self) -> float:
        return 2 * self.ratio

    def layout(self, source: NDArray[Any], target: NDArray[Any]) -> Layout:
        """Return the graphs' sizes. A target needs a vertex per token, and one to start from."""
        num_vertices = self.frames((source != PAD).sum(1))
        fits = (target != PAD).sum(1) < num_vertices
        return Layout(num_vertices, self.frames(source.shape[1]), fits, stretch=True)

    def loss(self, context: LossContext) -> None:
        from trainers.objectives.dag.modeling import dag_loss

        context.add(dag_loss(context, self.glances))

    def decode(self, context: DecodingContext) -> list[Tokens]:
        from trainers.objectives.dag.modeling import DecodingGraphs

        return DecodingGraphs.predict(context, self.positions(context)).hypotheses(context)

    def converted_outputs(
        self, context: DecodingContext, states: Tensor, logits: Tensor, lengths: Tensor
    ) -> dict[str, Tensor]:
        from trainers.objectives.dag.modeling import decoding_links

        log_probs, tokens = logits.log_softmax(2).max(2)
        return {"links": decoding_links(context, states, lengths, tokens, log_probs)}

    def confidence(self, context: DecodingContext) -> Tensor:
        from trainers.objectives.dag.modeling import DecodingGraphs

        return DecodingGraphs.predict(context, self.positions(context)).confidence(context)
