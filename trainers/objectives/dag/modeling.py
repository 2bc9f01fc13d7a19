"""The DA-Transformer in torch: its links, its loss, and lookahead and Viterbi decoding.

Each decoder position is a vertex of a directed acyclic graph (Huang et al. 2022), and a path goes
from the first vertex to the last. Throughout:

    emissions: [rows, tokens, vertices]; each target token's log-probability at each vertex.
    links: [rows, from, to]; each link's log-probability.
    edge_scores: [rows, from, to]; a link's log-probability plus its destination's best token's.
    num_tokens, num_vertices: [rows]; the lengths of the targets and of the graphs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
"""A finite stand-in for minus infinity, whose sums would have no gradient."""
JUMP_COST = 0.5
"""The penalty on a link's score for each vertex that it advances. If all links start out equal, the
likeliest paths jump to the end at once, and the tokens crowd there, far from their source."""
CONFIDENT_LOG_PROB = math.log(0.9)
REPEAT_COST = 20.0
GlanceSampler = Callable[[LossContext, Tensor, Tensor, Tensor], Tensor]
"""A function of (context, first pass's states, reference tokens, eligible positions) that returns
a mask of the positions at which to reveal the reference."""
Path = list[int]
"""A path's vertices, without the first."""


class Links(nn.Module):
    """The head that scores the links between vertices, as a gated mixture of attention heads."""

    def __init__(self, config: ModelConfig, generator: torch.Generator) -> None:
        super().__init__()
        self.heads = config.heads
        self.query_key = nn.Linear(2 * config.d_model, 2 * config.d_model, bias=False)
        self.gate = nn.Linear(2 * config.d_model, config.heads, bias=False)
        initialise_linear(self, generator)

    def forward(self, states: Tensor, position_embeddings: Tensor, num_vertices: Tensor) -> Tensor:
        """Return the log-probability of going from each vertex to each later one.

        `states` is [rows, vertices, d_model], and the result [rows, from, to].
        """
        features = torch.cat([states.float(), position_embeddings.expand_as(states)], dim=2)
        queries, keys = split_heads(self.query_key(features), 2, self.heads)
        vertices = torch.arange(states.size(1), device=states.device)
        allowed = (vertices[:, None] < vertices) & (vertices < num_vertices[:, None, None])
        distances = vertices - vertices[:, None]
        scores = queries @ keys.mT * queries.size(-1) ** -0.5 - JUMP_COST * distances
        scores = torch.where(allowed[:, None], scores, LOG_ZERO)
        log_gates = self.gate(features).log_softmax(2).mT[:, :, :, None]
        return torch.where(allowed, (scores.log_softmax(3) + log_gates).logsumexp(1), LOG_ZERO)


def link_scores(model: Transformer, states: Tensor, num_vertices: Tensor) -> Tensor:
    """Return the links' log-probabilities, in fp32, from the decoder's hidden states."""
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(states, model.sinusoids(0, states.size(1)), num_vertices)


def dag_loss(context: LossContext, sample_glances: GlanceSampler) -> Tensor:
    """Return the targets' negative log-likelihood, with glances from a first pass's best path."""
    # EOS also serves as the start token, which the first vertex emits.
    target = F.pad(context.target[:, : context.source.size(1)], (1, 0), value=EOS)
    num_tokens = (target != PAD).sum(1)
    num_vertices = context.loss_mask.sum(1).clamp(min=1)
    with torch.no_grad():
        first_pass = context.first_pass()
        emissions = _emissions(context, first_pass, target)
        links = link_scores(context.model, first_pass, context.lengths)
        alignment = best_alignment(emissions, links, num_tokens, num_vertices)
        vertex_tokens = (alignment * target[:, :, None]).sum(1)
        is_on_path = alignment.any(1) & context.loss_mask
        glance_mask = sample_glances(context, first_pass, vertex_tokens, is_on_path)
    states = context.decode(torch.where(glance_mask, vertex_tokens, context.inputs))
    # A vertex that was shown its token can emit only that one, with probability 1.
    forced = torch.where(alignment, 0.0, LOG_ZERO)
    emissions = torch.where(glance_mask[:, None], forced, _emissions(context, states, target))
    links = link_scores(context.model, states, context.lengths)
    log_likelihoods = log_likelihood(emissions, links, num_tokens, num_vertices)
    return -torch.where(context.loss_mask.any(1), log_likelihoods, 0).sum()


def _emissions(context: LossContext, states: Tensor, target: Tensor) -> Tensor:
    log_probs = context.logits(states).log_softmax(2, dtype=torch.float32)
    return log_probs.gather(2, target[:, None].expand(-1, states.size(1), -1)).mT


def log_likelihood(
    emissions: Tensor, links: Tensor, num_tokens: Tensor, num_vertices: Tensor
) -> Tensor:
    """Return each target's log-probability, summed over all paths. [rows]"""
    alpha = _forward_scores(emissions, links, torch.logsumexp)
    return alpha[torch.arange(len(alpha), device=alpha.device), num_tokens - 1, num_vertices - 1]


def best_alignment(
    emissions: Tensor, links: Tensor, num_tokens: Tensor, num_vertices: Tensor
) -> Tensor:
    """Return whether the target's best path has each token at each vertex, shaped as emissions."""
    best_scores = _forward_scores(emissions, links, torch.amax)
    rows = torch.arange(len(best_scores), device=best_scores.device)
    vertex = num_vertices - 1
    path = []
    for index in reversed(range(emissions.size(1))):
        predecessor = (best_scores[:, index] + links[rows, :, vertex]).argmax(1)
        vertex = torch.where(index < num_tokens - 1, predecessor, vertex)
        path.append(torch.where(index < num_tokens, vertex, -1))
    return torch.stack(path[::-1], 1)[:, :, None] == torch.arange(links.size(1), device=rows.device)


def _forward_scores(
    emissions: Tensor, links: Tensor, reduce: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Return the score of the paths that end with each token at each vertex, shaped as emissions.

    `reduce` is `logsumexp` for the forward algorithm, and `amax` for Viterbi's.
    """
    first_emissions, *later_emissions = emissions.unbind(1)
    is_start = torch.arange(links.size(1), device=links.device) == 0
    per_token = [torch.where(is_start, first_emissions, LOG_ZERO)]
    for token_emissions in later_emissions:
        per_token.append(token_emissions + reduce(per_token[-1][:, :, None] + links, 1))
    return torch.stack(per_token, 1)


@dataclass(frozen=True)
class DecodingGraphs:
    """The predicted graph of each sentence of a batch, in which to search for paths."""

    tokens: Tensor  # [sentences, vertices]; each vertex's best token
    log_probs: Tensor  # [sentences, vertices]; of those tokens
    links: Tensor  # [sentences, from, to]
    num_vertices: list[int]

    @classmethod
    def predict(cls, context: DecodingContext, num_vertices: Tensor) -> Self:
        """Run the decoder on the source, upsampled to `num_vertices` positions."""
        model = context.model
        inputs = nat_inputs(context.source, num_vertices, uniform_copy=True)
        states = model.decode(inputs, num_vertices, context.memory)
        chunks = states.flatten(0, 1).split(logits_chunk_size(model, states))
        best = [model.logits(chunk).log_softmax(1, dtype=torch.float32).max(1) for chunk in chunks]
        log_probs = torch.cat([chunk.values for chunk in best]).view_as(inputs)
        tokens = torch.cat([chunk.indices for chunk in best]).view_as(inputs)
        links = decoding_links(context, states, num_vertices, tokens, log_probs)
        return cls(tokens, log_probs, links, num_vertices.tolist())

    def hypotheses(self, context: DecodingContext) -> list[Tokens]:
        """Return the tokens along each candidate path. A sentence's candidates are consecutive."""
        return [
            truncate_at_eos([tokens[vertex] for vertex in path])
            for tokens, paths in zip(self.tokens.tolist(), self._paths(context), strict=True)
            for path in paths
        ]

    def confidence(self, context: DecodingContext) -> Tensor:
        """Return the mean token log-probability along each sentence's first path. [sentences]"""
        first_paths = [paths[0] for paths in self._paths(context)]
        rows = zip(self.log_probs, first_paths, strict=True)
        return torch.stack([log_probs[path].sum() / max(len(path), 1) for log_probs, path in rows])

    def _paths(self, context: DecodingContext) -> list[list[Path]]:
        """Return `context.candidates` paths for each sentence.

        Lookahead finds only one, so any others are Viterbi's, which has one for each length.
        """
        edge_scores = self.links + self.log_probs[:, None]
        if context.strategy == "viterbi":
            return viterbi(edge_scores, self.num_vertices, context.candidates)
        first_paths = lookahead(edge_scores, self.num_vertices)
        if context.candidates == 1:
            return [[path] for path in first_paths]
        other_paths = viterbi(edge_scores, self.num_vertices, context.candidates - 1)
        return [[path, *others] for path, others in zip(first_paths, other_paths, strict=True)]


def decoding_links(
    context: DecodingContext,
    states: Tensor,
    num_vertices: Tensor,
    tokens: Tensor,
    log_probs: Tensor,
) -> Tensor:
    """Return the links' scores for decoding, less `repeat_costs` if `avoid_repeats` is set."""
    links = link_scores(context.model, states, num_vertices)
    if context.avoid_repeats:
        return links - repeat_costs(tokens, log_probs, context.source)
    return links


def repeat_costs(tokens: Tensor, log_probs: Tensor, source: Tensor) -> Tensor:
    """Return the penalty on each link that would emit a token twice. [sentences, from, to]

    `tokens` and `log_probs` are each vertex's best token and its log-probability. Where the model
    does not know a word, it gives the word several vertices, which all have one weak guess as
    their best. A repeat that it is confident of, or that the source has too, is free.
    """
    source_repeats = torch.where(source == F.pad(source, (1, 0))[:, :-1], source, PAD)
    is_copied = (tokens[:, :, None] == source_repeats[:, None]).any(2)
    is_unsure = log_probs < CONFIDENT_LOG_PROB
    is_repeat = (tokens[:, :, None] == tokens[:, None]) & ~is_copied[:, None]
    return torch.where(is_repeat & (is_unsure[:, :, None] | is_unsure[:, None]), REPEAT_COST, 0.0)


def lookahead(edge_scores: Tensor, num_vertices: list[int]) -> list[Path]:
    """Return each sentence's path that takes the best edge at every step (Huang et al. 2022)."""
    paths = []
    for successors, size in zip(edge_scores.argmax(2).tolist(), num_vertices, strict=True):
        path = [0]
        while path[-1] < size - 1:
            path.append(max(successors[path[-1]], path[-1] + 1))  # advance even if scores are NaN
        paths.append(path[1:])
    return paths


def viterbi(edge_scores: Tensor, num_vertices: list[int], count: int) -> list[list[Path]]:
    """Return each sentence's best path of each of its `count` best lengths (Shao et al. 2022).

    Lengths are ranked by their score per token. If there are too few, the last is repeated.
    """
    num_sentences, width, _ = edge_scores.shape
    last_vertex = torch.tensor(num_vertices, device=edge_scores.device)[:, None] - 1
    # Everything is preallocated: small results between large, freed sums would pin their memory.
    path_scores = edge_scores[:, 0].clone()  # of the best path of the current length to each vertex
    extended_scores = torch.empty_like(edge_scores)
    mean_scores = edge_scores.new_empty(width, num_sentences, 1)
    backpointers = edge_scores.new_zeros((width + 1, num_sentences, width), dtype=torch.int64)
    for step in range(width):  # the paths have step + 1 edges
        mean_scores[step] = path_scores.gather(1, last_vertex) / (step + 1)
        torch.add(path_scores[:, :, None], edge_scores, out=extended_scores)
        torch.max(extended_scores, 1, out=(path_scores, backpointers[step + 1]))
    rankings = mean_scores[:, :, 0].T.argsort(dim=1, descending=True, stable=True).tolist()
    sentences = zip(backpointers.transpose(0, 1).cpu(), rankings, num_vertices, strict=True)
    paths_by_sentence = []
    for sentence_backpointers, ranking, size in sentences:
        last_steps = [step for step in ranking if step < size - 1][:count]
        paths = [_backtrack(sentence_backpointers, step, size - 1) for step in last_steps]
        filler = paths[-1] if paths else []
        paths_by_sentence.append(paths + [filler] * (count - len(paths)))
    return paths_by_sentence


def _backtrack(backpointers: Tensor, last_step: int, last_vertex: int) -> Path:
    """Follow `backpointers` [steps, vertices] from the end of a path of `last_step + 1` edges."""
    predecessors = backpointers.numpy()
    path = [last_vertex]
    for step in range(last_step, 0, -1):
        path.append(int(predecessors[step, path[-1]]))
    return path[::-1]
