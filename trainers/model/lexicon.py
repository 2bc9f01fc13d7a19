"""The universal lexical representation (Gu et al. 2018), as the encoder uses it.

A source word is a mixture of the target language's embeddings, which every source language shares.
The mixtures are fixed. They are stored with the weights, and `trainers.lexicon` works them out.
"""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from trainers.model.config import LEXICON_PREFIX

SUBWORD_WEIGHT = 0.3
"""How much of a subword's own embedding is added to its word's mixture."""


class Lexicon(nn.Module):
    def __init__(
        self, continues: Tensor, salts: Tensor, keys: Tensor, tokens: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        self.continues, self.salts = nn.Buffer(continues), nn.Buffer(salts)
        self.keys = nn.Buffer(keys)  # [blocks, block]; those of the words that it has, in order
        self.tokens = nn.Buffer(tokens)  # [blocks * block, parts]; each one's universal tokens
        self.weights = nn.Buffer(weights)  # the same shape; each row sums to one

    @classmethod
    def from_state_dict(cls, weights: Mapping[str, Tensor]) -> Self | None:
        """The lexicon of a model with these weights, if it has one."""
        own = {
            k.removeprefix(LEXICON_PREFIX): v
            for k, v in weights.items()
            if k.startswith(LEXICON_PREFIX)
        }
        return cls(**own) if own else None

    def forward(self, source: Tensor, language: Tensor | int, embedding: nn.Embedding) -> Tensor:
        """A word that it lacks keeps its own embeddings. [rows, width, d_model]"""
        entry, is_known = self._find(word_hashes(source, language, self.continues, self.salts))
        mixture = (self.weights[entry][..., None] * embedding(self.tokens[entry])).sum(2)
        own = embedding(source)
        return torch.where(is_known[..., None], mixture + SUBWORD_WEIGHT * own, own)

    def _find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """A search in two steps, since ONNX has no binary one."""
        block = (self.keys[1:, 0] <= keys[..., None]).sum(2)
        place = (self.keys[block][..., 1:] <= keys[..., None]).sum(2)
        entry = block * self.keys.size(1) + place
        return entry, self.keys.flatten()[entry] == keys


def word_hashes(source: Tensor, language: Tensor | int, continues: Tensor, salts: Tensor) -> Tensor:
    """A hash of the word that each token is a part of. [rows, width]

    `continues` says of each token of the vocabulary whether it goes on with a word. `salts` has a
    large random number for each place in a word.
    """
    word = (~continues[source]).long().cumsum(1)
    together = (word[:, :, None] == word[:, None, :]).long()
    place = together.tril(-1).sum(2).clamp(max=len(salts) - 1)
    return (together * (source * salts[place])[:, None]).sum(2) + language
