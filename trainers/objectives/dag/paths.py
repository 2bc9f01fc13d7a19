"""The paths that spell a target, summed over or searched. Each goes from first vertex to last.

`emissions` is [rows, tokens, vertices]: each token's log-probability at each vertex. `links` is
[rows, from, to]. `tokens` and `vertices` count each row's own.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from trainers.objectives.dag.links import NEVER


def log_likelihood(emissions: Tensor, links: Tensor, tokens: Tensor, vertices: Tensor) -> Tensor:
    reached = _sweep(emissions, links, torch.logsumexp)
    return reached[torch.arange(len(reached), device=reached.device), tokens - 1, vertices - 1]


def best_alignment(emissions: Tensor, links: Tensor, tokens: Tensor, vertices: Tensor) -> Tensor:
    """Whether the best path has each token at each vertex. [rows, tokens, vertices]"""
    reached = _sweep(emissions, links, torch.amax)
    rows, vertex = torch.arange(len(reached), device=reached.device), vertices - 1
    path = []
    for token in reversed(range(emissions.size(1))):
        before = (reached[:, token] + links[rows, :, vertex]).argmax(1)
        vertex = torch.where(token < tokens - 1, before, vertex)
        path.append(torch.where(token < tokens, vertex, -1))
    return torch.stack(path[::-1], 1)[:, :, None] == torch.arange(links.size(1), device=rows.device)


def _sweep(emissions: Tensor, links: Tensor, combine: Callable[[Tensor, int], Tensor]) -> Tensor:
    """The paths that have written each token at each vertex. [rows, tokens, vertices]"""
    first, *later = emissions.unbind(1)
    is_start = torch.arange(links.size(1), device=links.device) == 0
    reached = [torch.where(is_start, first, NEVER)]
    for emitted in later:
        reached.append(emitted + combine(reached[-1][:, :, None] + links, 1))
    return torch.stack(reached, 1)
