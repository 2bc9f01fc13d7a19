"""Initial weights from a trained model of another size, by weight selection (Xu et al. 2024)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from trainers.model.config import LEXICON_PREFIX, ModelConfig
from trainers.model.transformer import Transformer

FUSED_PROJECTIONS = {"query_key_value.weight": 3, "key_value.weight": 2}
"""The number of matrices that are stacked in each fused weight."""


def select_weights(
    weights: Mapping[str, Tensor], trained: ModelConfig, model: Transformer
) -> dict[str, Tensor]:
    """Return a state dict for `model`, with as much of the `trained` model's weights as fits.

    A smaller model takes the first layers, and the first features and heads of each. A larger one
    keeps its own values for the rest, and its extra layers start as the identity.
    """
    selected = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name, tensor in selected.items():
        if name in weights:
            num_fused = FUSED_PROJECTIONS.get(name.partition("attention.")[2], 1)
            parts = zip(_unfuse(tensor, num_fused), _unfuse(weights[name], num_fused), strict=True)
            for part, trained_part in parts:
                overlap = tuple(map(slice, map(min, part.shape, trained_part.shape)))
                part[overlap] = trained_part[overlap]
        elif name.endswith("output.weight") and name.startswith(("encoder.", "decoder.")):
            tensor.zero_()
    # Embeddings are multiplied by the root of the width, and should reach the layers as they did.
    selected["embedding.weight"] *= (trained.d_model / model.config.d_model) ** 0.5
    return {
        **{name: weights[name] for name in weights if name.startswith(LEXICON_PREFIX)},
        **selected,
    }


def _unfuse(tensor: Tensor, count: int) -> tuple[Tensor, ...]:
    return torch.chunk(tensor, count) if count > 1 else (tensor,)
