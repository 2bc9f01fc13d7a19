"""Greedy decoding, k tokens at a time, with a key-value cache. k = 1 is autoregressive."""

import torch
from torch import Tensor

from trainers.data.vocabulary import END
from trainers.decoding.selection import best_token
from trainers.decoding.sequences import Tokens, until_end
from trainers.model.layers import Memory
from trainers.model.tasks import first_group
from trainers.model.transformer import Transformer


def sat_decode(
    model: Transformer, source: Tensor, memory: Memory, k: int, limits: Tensor
) -> list[Tokens]:
    """Each sentence up to its end token, or to as many tokens as `limits` allows it."""
    cache = model.new_cache()
    longest = int(limits.max())
    output = source.new_zeros(len(source), longest + k)
    going = torch.arange(len(source), device=source.device)
    group = first_group(source, k)
    for start in range(0, longest, k):
        group = best_token(model.logits(model.decode_group(group, start, memory, cache)))
        output[going, start : start + k] = group
        (stay,) = ((group != END).all(1) & (limits[going] > start + k)).nonzero(as_tuple=True)
        if not len(stay):
            break
        if len(stay) < len(going):
            going, group, memory = going[stay], group[stay], memory.select(stay)
            for layer in cache:
                layer.select(stay, stay)
    return [until_end(row[:n]) for row, n in zip(output.tolist(), limits.tolist(), strict=True)]
