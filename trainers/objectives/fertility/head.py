"""The layer that predicts fertilities from the encoder's states."""

import torch
from torch import Tensor, nn

from trainers.model.layers import Memory
from trainers.model.transformer import Transformer


def new_head(width: int, fertilities: int) -> nn.Module:
    """A token is copied once at first. At random, it would be about twenty times."""
    head = nn.Linear(width, fertilities)
    nn.init.zeros_(head.weight)
    head.bias.data = -2.0 * (torch.arange(fertilities) - 1).abs()
    return head


def fertility_scores(model: Transformer, memory: Memory) -> Tensor:
    """The log-probability of each fertility of each source token. [rows, width, fertility]"""
    assert model.head
    with torch.autocast(model.device.type, enabled=False):
        return model.head(memory.states.float()).log_softmax(2)
