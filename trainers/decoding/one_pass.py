"""The task k = N: every token at once, and then, with refinement, again."""

from typing import Literal

import torch
from torch import Tensor

from trainers.data.tokens import END
from trainers.decoding.selection import best_token
from trainers.model.layers import Memory
from trainers.model.tasks import copied_source, rewriting_input
from trainers.model.transformer import Transformer

Iterations = int | Literal["adaptive"]
MOST_ADAPTIVE = 10
"""An output may go round in a cycle."""
# On CPU the logits are made a few rows at a time, so that they are used while still in the cache.
CPU_LOGITS = 1 << 20


def copy_states(
    model: Transformer, source: Tensor, memory: Memory, k: Tensor, stretch: bool
) -> Tensor:
    """The decoder's states from the copied source. `k` may have several lengths a sentence."""
    sources = source.repeat_interleave(len(k) // len(source), 0)
    stretched = torch.full_like(k, stretch, dtype=torch.bool)
    return model.decode(copied_source(sources, k, stretched, int(k.max())), k, memory)


def write(model: Transformer, states: Tensor, k: Tensor, filler: int = END) -> Tensor:
    """The best token at each of a row's first k positions. [rows, width]"""
    real = torch.arange(states.size(1), device=k.device) < k[:, None]
    output = torch.full_like(real, filler, dtype=torch.int64)
    parts = states[real].split(logit_rows(model, states))
    output[real] = torch.cat([best_token(model.logits(part)) for part in parts])
    return output


def refined(
    model: Transformer, output: Tensor, memory: Memory, k: Tensor, iterations: Iterations
) -> Tensor:
    """`output`, which is the first iteration, after the others.

    A row that comes back unchanged would do so for ever, and leaves the batch.
    """
    going, output = torch.arange(len(k), device=k.device), output.clone()
    per_sentence = len(k) // len(memory.states)
    for _ in range((MOST_ADAPTIVE if iterations == "adaptive" else iterations) - 1):
        inputs = rewriting_input(output[going])
        states = model.decode(inputs, k[going], memory.select(going // per_sentence))
        rewritten = write(model, states, k[going])
        changed = (rewritten != output[going]).any(1)
        output[going] = rewritten
        if not len(going := going[changed]):
            break
    return output


def logit_rows(model: Transformer, states: Tensor) -> int:
    return max(CPU_LOGITS // model.embedding.num_embeddings, 128) if states.is_cpu else 8192
