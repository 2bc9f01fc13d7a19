"""The fertilities to decode with: the likeliest, and for NPD, samples."""

import numpy as np
import torch
from torch import Tensor

from trainers.data.vocabulary import END, PAD

TEMPERATURE = 0.7
"""Below 1, fewer of a few samples are wasted on unlikely fertilities."""


def candidates(scores: Tensor, source: Tensor, count: int) -> Tensor:
    """`scores` is [sentences, width, fertility]. The likeliest come first. [rows, width]"""
    found = scores.argmax(2)[:, None]
    if count > 1:
        below = (scores / TEMPERATURE).softmax(2).cumsum(2)[:, :, :-1].contiguous()
        found = torch.cat([found, torch.searchsorted(below, _draws(source, count - 1)).mT], dim=1)
    tokens = source[:, None]
    return torch.where(tokens == END, 1, found * (tokens != PAD)).flatten(0, 1)


def _draws(source: Tensor, count: int) -> Tensor:
    """Uniform numbers that each sentence seeds itself, so that its batch does not matter, and more
    samples begin as fewer do. [sentences, width, count]"""
    draws = np.zeros((*source.shape, count), dtype=np.float32)
    for row, padded in enumerate(source.tolist()):
        tokens = [token for token in padded if token != PAD]
        draws[row, : len(tokens)] = np.random.default_rng(tokens).random((count, len(tokens))).T
    return torch.from_numpy(draws).to(source.device)
