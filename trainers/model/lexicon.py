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
"""The weight with which a subword's own embedding is added to its word's mixture."""


class Lexicon(nn.Module):
    """A table from source words, by hash, to mixtures of target tokens.

    The buffers' names are keys of stored state dicts:
        continues: [vocab_size]; whether a token continues a word instead of starting one.
        salts: a large random multiplier for each position within a word, for hashing.
        keys: [blocks, block_size]; the words' hashes, sorted.
        tokens: [blocks * block_size, mixture_size]; each word's target tokens.
        weights: the same shape; their mixture weights, which sum to one for each word.
    """

    def __init__(
        self, continues: Tensor, salts: Tensor, keys: Tensor, tokens: Tensor, weights: Tensor
    ) -> None:
        super().__init__()
        self.continues = nn.Buffer(continues)
        self.salts = nn.Buffer(salts)
        self.keys = nn.Buffer(keys)
        self.tokens = nn.Buffer(tokens)
        self.weights = nn.Buffer(weights)

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Tensor]) -> Self | None:
        """Return the lexicon in a whole model's state dict, or None if it has none."""
        buffers = {
            name.removeprefix(LEXICON_PREFIX): tensor
            for name, tensor in state_dict.items()
            if name.startswith(LEXICON_PREFIX)
        }
        return cls(**buffers) if buffers else None

    def forward(self, source: Tensor, language: Tensor | int, embedding: nn.Embedding) -> Tensor:
        """Embed source tokens [rows, width] as [rows, width, d_model].

        A word that is not in the table keeps its plain subword embeddings.
        """
        index, is_known = self._look_up(word_hashes(source, language, self.continues, self.salts))
        mixture = (self.weights[index][..., None] * embedding(self.tokens[index])).sum(2)
        subwords = embedding(source)
        return torch.where(is_known[..., None], mixture + SUBWORD_WEIGHT * subwords, subwords)

    def _look_up(self, hashes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each hash's row of the table, and whether that row matches. Both [rows, width]

        ONNX has no binary search, so this scans for the block, and then within the block.
        """
        block = (self.keys[1:, 0] <= hashes[..., None]).sum(2)
        offset = (self.keys[block][..., 1:] <= hashes[..., None]).sum(2)
        index = block * self.keys.size(1) + offset
        return index, self.keys.flatten()[index] == hashes


def word_hashes(source: Tensor, language: Tensor | int, continues: Tensor, salts: Tensor) -> Tensor:
    """Return a hash of the word that each token belongs to. [rows, width]

    `language` is the source language's index. `continues` and `salts` are as in `Lexicon`.
    """
    word_index = (~continues[source]).long().cumsum(1)
    same_word = (word_index[:, :, None] == word_index[:, None, :]).long()
    position_in_word = same_word.tril(-1).sum(2).clamp(max=len(salts) - 1)
    return (same_word * (source * salts[position_in_word])[:, None]).sum(2) + language
