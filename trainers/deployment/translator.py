"""The script's network, behind the interface of our other translators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainers.config.recipe import Recipe
from trainers.data.vocabulary import Vocabulary
from trainers.decoding.methods import NAT, SAT, Method
from trainers.decoding.sequences import Tokens, length_limit
from trainers.decoding.text import Scored, TextTranslator
from trainers.deployment.translate import Network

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
        assert isinstance(method, NAT | SAT)
        iterations = method.iterations if isinstance(method, NAT) else 1
        return self.network.decode(sources, iterations, self.mergeable if method.dedup else ())

    def _scored(self, sources: Sequence[Tokens], method: Method) -> list[list[Scored[Tokens]]]:
        scores = map(float, self.network.scores(sources))
        return [[pair] for pair in zip(self._decode(sources, method), scores, strict=True)]

    def _batch_tokens(self, method: Method) -> int:
        return BATCH_TOKENS


def network_settings(recipe: Recipe, length_ratio: float) -> dict[str, Any]:
    """All that the script needs to know of a way of decoding."""
    return {
        "k": recipe.decoding.k,
        "length_limit": length_limit(length_ratio),
        "collapses": recipe.curriculum.chosen_objective().collapses,
        **(recipe.nat_decoding().settings or {}),
    }
