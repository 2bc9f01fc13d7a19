"""The DA-Transformer's links: where a translation goes on to from each decoder position."""

import torch
from torch import Tensor, nn

from trainers.model.config import ModelConfig
from trainers.model.layers import initialise_linear, split_heads
from trainers.model.transformer import Transformer

NEVER = -1e9
"""Not minus infinity, whose sums have no gradient."""
JUMP_COST = 0.5
"""Taken from a link's score for each vertex that it goes forward. If all links start out equal, the
likeliest paths jump to the end at once, and the tokens crowd there, far from their source."""


class Links(nn.Module):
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
        scores = torch.where(allowed[:, None], scores, NEVER)
        gates = self.gate(features).log_softmax(2).mT[:, :, :, None]
        return torch.where(allowed, (scores.log_softmax(3) + gates).logsumexp(1), NEVER)


def link_scores(model: Transformer, states: Tensor, vertices: Tensor) -> Tensor:
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(states, model.sinusoids(0, states.size(1)), vertices)
