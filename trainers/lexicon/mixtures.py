"""Each source word as a mixture of the universal language's tokens."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import Vocabulary
from trainers.data.words import WordVectors

TEMPERATURE = 0.05
PARTS = 8
"""How many tokens a mixture keeps."""
NEIGHBOURS, CHUNK = 10, 1024


class Mixtures(NamedTuple):
    tokens: Tensor  # [words, PARTS]
    weights: Tensor  # [words, PARTS]; each row sums to one


class UniversalWords:
    def __init__(
        self, target: WordVectors, counts: Mapping[str, int], vocabulary: Vocabulary
    ) -> None:
        """`counts` has the words that the corpora's targets teach, and how often."""
        rows = [row for row, word in enumerate(target.words) if word in counts]
        words = [target.words[row] for row in rows]
        self._vectors = F.normalize(torch.tensor(target.vectors[rows]))
        # Of two words that are as near, the commoner is more often the translation.
        self._prior = torch.tensor([counts[word] for word in words]).log() / 2
        spellings = [tokens[:-1] for tokens in vocabulary.encode(words)]
        lengths = torch.tensor([*map(len, spellings)], dtype=torch.int64)
        self._word = torch.repeat_interleave(lengths)
        self._token = torch.tensor([token for tokens in spellings for token in tokens])
        self._share, self._vocab_size = 1 / lengths[self._word], len(vocabulary)

    def __len__(self) -> int:
        return len(self._vectors)

    def mixtures(self, source: WordVectors) -> Mixtures:
        vectors = F.normalize(torch.tensor(source.vectors))
        # CSLS (Conneau et al. 2018): a word that is near to everything counts for less.
        count = min(NEIGHBOURS, len(vectors))
        nearest = ((part @ vectors.T).topk(count).values for part in self._vectors.split(CHUNK))
        hubness = torch.cat([*nearest]).mean(1)
        parts = [self._mixed(part @ self._vectors.T - hubness / 2) for part in vectors.split(CHUNK)]
        return Mixtures(*map(torch.cat, zip(*parts, strict=True)))

    def _mixed(self, similarity: Tensor) -> Mixtures:
        """A universal word's weight is shared among its tokens."""
        by_word = (similarity / TEMPERATURE + self._prior).softmax(1)
        by_token = by_word.new_zeros(len(by_word), self._vocab_size)
        by_token.index_add_(1, self._token, by_word[:, self._word] * self._share)
        weights, tokens = by_token.topk(PARTS)
        return Mixtures(tokens.int(), weights / weights.sum(1, keepdim=True))
