"""The DA-Transformer's loss, with glances from a first pass's best path."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.data.vocabulary import END, PAD
from trainers.objectives.context import LossContext
from trainers.objectives.dag.links import NEVER, link_scores
from trainers.objectives.dag.paths import best_alignment, log_likelihood

Glances = Callable[[LossContext, Tensor, Tensor, Tensor], Tensor]


def dag_loss(context: LossContext, glances: Glances) -> Tensor:
    # The end token also serves as the start, which the first vertex writes.
    target = F.pad(context.target[:, : context.source.size(1)], (1, 0), value=END)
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
    certain = torch.where(aligned, 0.0, NEVER)
    emissions = torch.where(shown[:, None], certain, _emissions(context, states, target))
    found = log_likelihood(emissions, links(states), *sizes)
    return -torch.where(context.loss_mask.any(1), found, 0).sum()


def _emissions(context: LossContext, states: Tensor, target: Tensor) -> Tensor:
    log_probabilities = context.logits(states).log_softmax(2, dtype=torch.float32)
    return log_probabilities.gather(2, target[:, None].expand(-1, states.size(1), -1)).mT
