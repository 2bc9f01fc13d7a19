"""The script's network, behind the interface of our other translators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainers.config.recipe import Recipe
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import NAT, Method
from trainers.decoding.sequences import Tokens
from trainers.decoding.text import Scored, TextTranslator
from trainers.deployment.translate import (
    Network,
    best_scores,
)

BATCH_TOKENS = 256
"""Source tokens a batch: few enough for their logits to stay in a CPU's cache."""


@dataclass
class OnnxTranslator(TextTranslator):
    network: Network
    vocabulary: Vocabulary
    max_length: int
    batch_size: int | None = None
    mergeable: frozenset[int] = frozenset()

    def _decode(self, sources: Sequence[Tokens], method: Method) -> list[Tokens]:
        assert isinstance(method, NAT)
        return self.network.decode(
            sources, method.iterations, self.mergeable if method.dedup else ()
        )

    def _scored(self, sources: Sequence[Tokens], method: Method) -> list[list[Scored[Tokens]]]:
        logits, used, _ = self.network.first_pass(sources)
        scores = ((best_scores(logits) * used).sum(1) / used.sum(1).clip(min=1)).tolist()
        return [[pair] for pair in zip(self._decode(sources, method), scores, strict=True)]

    def _batch_tokens(self, method: Method) -> int:
        return BATCH_TOKENS


def network_settings(recipe: Recipe) -> dict[str, Any]:
    """All that the script needs to know of an objective."""
    collapses = recipe.curriculum.chosen_objective().collapses
    return {"collapses": collapses, **(recipe.nat_decoding().settings or {})}
