"""The Transformer for a source of vectors. With no tokens to copy, it copies the encoder's states.

In a source, and so among the decoder's inputs, the id -n stands for the nth of those.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.data.vocabulary import PAD
from trainers.model.config import ModelConfig
from trainers.model.layers import Memory, initialise_linear
from trainers.model.transformer import Transformer, additive


class VectorTransformer(Transformer):
    def __init__(self, config: ModelConfig, vocab_size: int, seed: int, width: int) -> None:
        super().__init__(config, vocab_size, seed)
        self.projection = nn.Linear(width, config.d_model)
        initialise_linear(self.projection, torch.Generator().manual_seed(seed + 1))

    def predicted_lengths(self, memory: Memory, source: Tensor) -> Tensor:
        """At first, as many as the source has ids."""
        share = (source != PAD).sum(1) / _positions(source)
        return super().predicted_lengths(memory, source) * share

    def blank_source(self, rows: int, width: int) -> tuple[Tensor, ...]:
        vectors = torch.ones(rows, width, self.projection.in_features, dtype=torch.float16)
        return torch.full((rows, width), -width), vectors

    def _embed_source(
        self, source: Tensor, vectors: Tensor | None, language: Tensor | int
    ) -> tuple[Tensor, Tensor]:
        """The norm makes the scale of the user's vectors of no account."""
        assert vectors is not None
        with torch.autocast(vectors.device.type, enabled=False):  # or large ones overflow in fp16
            projected = self.projection(vectors.float())
        embedded = F.layer_norm(projected, projected.shape[-1:]) * self.config.d_model**-0.5
        visible = torch.arange(vectors.size(1), device=source.device) < _positions(source)[:, None]
        return embedded, additive(visible)[:, None, None]

    def _embed_inputs(self, inputs: Tensor, memory: Memory) -> Tensor:
        """`inputs` may have several rows for each source, as in NPD."""
        places = (-1 - inputs).clamp(min=0).reshape(len(memory.states), -1, 1)
        states = memory.states.gather(1, places.expand(-1, -1, self.config.d_model))
        copied = states.view(*inputs.shape, -1) * self.config.d_model**-0.5
        return torch.where(inputs[..., None] < 0, copied, self.embedding(inputs.clamp(min=0)))


def _positions(source: Tensor) -> Tensor:
    """A source's last id stands for its last state."""
    return -source.amin(1)


def new_transformer(
    config: ModelConfig, vocab_size: int, source_width: int, seed: int = 0
) -> Transformer:
    if source_width:
        return VectorTransformer(config, vocab_size, seed, source_width)
    return Transformer(config, vocab_size, seed)
