"""The DA-Transformer in torch: its links, its loss, and lookahead and Viterbi decoding.

A path goes from the first vertex to the last. `emissions` is [rows, tokens, vertices]: each target
token's log-probability at each vertex. `links` is [rows, from, to]: each link's log-probability.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.data.vocabulary import EOS, PAD
from trainers.decoding.nat import DecodingContext, logits_chunk_size, nat_inputs
from trainers.decoding.sequences import Tokens, truncate_at_eos
from trainers.model.config import ModelConfig
from trainers.model.layers import initialise_linear, split_heads
from trainers.model.transformer import Transformer
from trainers.objectives.context import LossContext

LOG_ZERO = -1e9
"""Not minus infinity, whose sums have no gradient."""
JUMP_COST = 0.5
"""Taken from a link's score for each vertex that it goes forward. If all links start out equal, the
likeliest paths jump to the end at once, and the tokens crowd there, far from their source."""
Glances = Callable[[LossContext, Tensor, Tensor, Tensor], Tensor]
SURE, REPEAT_COST = math.log(0.9), 20.0
Path = list[int]
"""The vertices after the first."""


class Links(nn.Module):
    """The head that scores the links between the decoder's positions."""

    def __init__(self, config: ModelConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.heads = config.heads
        self.query_key = nn.Linear(2 * config.d_model, 2 * config.d_model, bias=False)
        self.gate = nn.Linear(2 * config.d_model, config.heads, bias=False)
        initialise_linear(self, generator)

    def forward(self, states: Tensor, positions: Tensor, vertices: Tensor) -> Tensor:
        """The log-probability of going from each vertex to each later one. [rows, from, to]"""
        features = torch.cat([states.float(), positions.expand_as(states)], dim=2)
        queries, keys = split_heads(self.query_key(features), 2, self.heads)
        place = torch.arange(states.size(1), device=states.device)
        allowed = (place[:, None] < place) & (place < vertices[:, None, None])
        scores = queries @ keys.mT * queries.size(-1) ** -0.5 - JUMP_COST * (place - place[:, None])
        scores = torch.where(allowed[:, None], scores, LOG_ZERO)
        gates = self.gate(features).log_softmax(2).mT[:, :, :, None]
        return torch.where(allowed, (scores.log_softmax(3) + gates).logsumexp(1), LOG_ZERO)


def link_scores(model: Transformer, states: Tensor, vertices: Tensor) -> Tensor:
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(states, model.sinusoids(0, states.size(1)), vertices)


def dag_loss(context: LossContext, glances: Glances) -> Tensor:
    """Return the targets' negative log-likelihood, with glances from a first pass's best path."""
    # The end token also serves as the start, which the first vertex writes.
    target = F.pad(context.target[:, : context.source.size(1)], (1, 0), value=EOS)
    sizes = (target != PAD).sum(1), context.loss_mask.sum(1).clamp(min=1)
    links = partial(link_scores, context.model, vertices=context.lengths)
    with torch.no_grad():
        first_pass = context.first_pass()
        emissions = _emissions(context, first_pass, target)
        aligned = best_alignment(emissions, links(first_pass), *sizes)
        wanted = (aligned * target[:, :, None]).sum(1)
        shown = glances(context, first_pass, wanted, aligned.any(1) & context.loss_mask)
    states = context.decode(torch.where(shown, wanted, context.inputs))
    # A vertex that was shown its token can write only that one, and earns nothing for it.
    certain = torch.where(aligned, 0.0, LOG_ZERO)
    emissions = torch.where(shown[:, None], certain, _emissions(context, states, target))
    found = log_likelihood(emissions, links(states), *sizes)
    return -torch.where(context.loss_mask.any(1), found, 0).sum()


def _emissions(context: LossContext, states: Tensor, target: Tensor) -> Tensor:
    log_probabilities = context.logits(states).log_softmax(2, dtype=torch.float32)
    return log_probabilities.gather(2, target[:, None].expand(-1, states.size(1), -1)).mT


def log_likelihood(emissions: Tensor, links: Tensor, tokens: Tensor, vertices: Tensor) -> Tensor:
    """Return each target's log-probability, summed over all paths. [rows]

    `tokens` and `vertices` are each row's numbers of target tokens and of vertices.
    """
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
    reached = [torch.where(is_start, first, LOG_ZERO)]
    for emitted in later:
        reached.append(emitted + combine(reached[-1][:, :, None] + links, 1))
    return torch.stack(reached, 1)


@dataclass(frozen=True)
class Vertices:
    tokens: Tensor  # [sentences, vertices]; each one's best
    scores: Tensor  # [sentences, vertices]; their log-probabilities
    links: Tensor  # [sentences, from, to]
    sizes: list[int]

    @classmethod
    def of(cls, context: DecodingContext, vertices: Tensor) -> Self:
        model, inputs = context.model, nat_inputs(context.source, vertices, uniform_copy=True)
        states = model.decode(inputs, vertices, context.memory)
        parts = states.flatten(0, 1).split(logits_chunk_size(model, states))
        best = [model.logits(part).log_softmax(1, dtype=torch.float32).max(1) for part in parts]
        scores, tokens = (torch.cat(side).view_as(inputs) for side in zip(*best, strict=True))
        links = decoding_links(context, states, vertices, tokens, scores)
        return cls(tokens, scores, links, vertices.tolist())

    def sentences(self, context: DecodingContext) -> list[Tokens]:
        rows = zip(self.tokens.tolist(), self._paths(context), strict=True)
        return [
            truncate_at_eos([own[vertex] for vertex in path]) for own, few in rows for path in few
        ]

    def confidence(self, context: DecodingContext) -> Tensor:
        rows = zip(self.scores, self._paths(context), strict=True)
        return torch.stack([scores[few[0]].sum() / max(len(few[0]), 1) for scores, few in rows])

    def _paths(self, context: DecodingContext) -> list[list[Path]]:
        """NPD's other candidates are always Viterbi's, which has one for each length."""
        gains, count = self.links + self.scores[:, None], context.candidates
        if context.strategy == "viterbi":
            return viterbi(gains, self.sizes, count)
        others = viterbi(gains, self.sizes, count - 1) if count > 1 else [[]] * len(gains)
        return [[one, *few] for one, few in zip(lookahead(gains, self.sizes), others, strict=True)]


def decoding_links(
    context: DecodingContext, states: Tensor, vertices: Tensor, tokens: Tensor, scores: Tensor
) -> Tensor:
    links = link_scores(context.model, states, vertices)
    return links - repeat_costs(tokens, scores, context.source) if context.avoid_repeats else links


def repeat_costs(tokens: Tensor, scores: Tensor, source: Tensor) -> Tensor:
    """What a path pays to write a token twice in a row. [sentences, from, to]

    Where the model does not know a word, it gives the word several vertices, which all have one
    weak guess as their best. A repeat that it is sure of, or that the source has too, is free.
    """
    doubled = torch.where(source == F.pad(source, (1, 0))[:, :-1], source, PAD)
    is_copied, is_unsure = (tokens[:, :, None] == doubled[:, None]).any(2), scores < SURE
    is_repeat = (tokens[:, :, None] == tokens[:, None]) & ~is_copied[:, None]
    return torch.where(is_repeat & (is_unsure[:, :, None] | is_unsure[:, None]), REPEAT_COST, 0.0)


def lookahead(gains: Tensor, sizes: list[int]) -> list[Path]:
    """`gains` is [sentences, from, to]: each link's score, and its vertex's best token's."""
    paths = []
    for successors, size in zip(gains.argmax(2).tolist(), sizes, strict=True):
        path = [0]
        while path[-1] < size - 1:
            path.append(max(successors[path[-1]], path[-1] + 1))  # even if the scores are NaN
        paths.append(path[1:])
    return paths


def viterbi(gains: Tensor, sizes: list[int], count: int) -> list[list[Path]]:
    """Return the best path of each of the `count` best lengths (Shao et al. 2022).

    Lengths are ranked by their score per token.
    """
    sentences, vertices, _ = gains.shape
    last = torch.tensor(sizes, device=gains.device)[:, None] - 1
    # All is made before the loop. Small results between large, freed sums would pin their memory.
    reached, sums = gains[:, 0].clone(), torch.empty_like(gains)
    finals = gains.new_empty(vertices, sentences, 1)
    origins = gains.new_zeros((vertices + 1, sentences, vertices), dtype=torch.int64)
    for steps in range(vertices):
        finals[steps] = reached.gather(1, last) / (steps + 1)
        torch.max(
            torch.add(reached[:, :, None], gains, out=sums), 1, out=(reached, origins[steps + 1])
        )
    ranked = finals[:, :, 0].T.argsort(dim=1, descending=True, stable=True).tolist()
    found = []
    for came_from, best_first, size in zip(
        origins.transpose(0, 1).cpu(), ranked, sizes, strict=True
    ):
        possible = [steps for steps in best_first if steps < size - 1]
        chosen = (possible[min(rank, len(possible) - 1)] for rank in range(count) if possible)
        found.append([_traced(came_from, steps, size) for steps in chosen] or [[]] * count)
    return found


def _traced(came_from: Tensor, steps: int, size: int) -> Path:
    path, origins = [size - 1], came_from.numpy()
    for step in range(steps, 0, -1):
        path.append(int(origins[step, path[-1]]))
    return path[::-1]
