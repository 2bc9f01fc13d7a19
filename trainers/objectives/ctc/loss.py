"""The CTC loss, through the fused cross-entropy."""

from collections.abc import Callable

import torch
from torch import Tensor

from trainers.data.vocabulary import PAD
from trainers.objectives.context import LossContext
from trainers.objectives.ctc.lattice import NEVER, Lattice


def add_ctc_loss(context: LossContext) -> None:
    lattice, states = _lattice(context), context.decode(context.inputs)
    _add_ctc(context, lattice, states, _scores(context, lattice, states), context.loss_mask)


def add_glancing_ctc_loss(
    context: LossContext, glances: Callable[[LossContext, Tensor, Tensor], Tensor]
) -> None:
    """The glances are from the first pass's best alignment, and every alignment must keep them."""
    lattice = _lattice(context)
    with torch.no_grad():
        first_pass = context.first_pass()
        aligned = lattice.best(_scores(context, lattice, first_pass))
        shown = glances(context, first_pass, aligned)
    states = context.decode(torch.where(shown, aligned, context.inputs))
    certain = torch.where(lattice.labels[:, None] == aligned[:, :, None], 0.0, NEVER)
    scores = torch.where(shown[:, :, None], certain, _scores(context, lattice, states))
    _add_ctc(context, lattice, states, scores, context.loss_mask & ~shown)


def _lattice(context: LossContext) -> Lattice:
    """The lattice of the targets, less their end token. A row with no loss gets no tokens."""
    target = context.target[:, : context.source.size(1)]
    return Lattice(
        target, ((target != PAD).sum(1) - 1) * context.loss_mask.any(1), context.loss_mask
    )


def _scores(context: LossContext, lattice: Lattice, states: Tensor) -> Tensor:
    with torch.autocast(states.device.type, enabled=False):
        return states.float() @ torch.embedding(context.embedding, lattice.labels).mT


def _add_ctc(
    context: LossContext, lattice: Lattice, states: Tensor, scores: Tensor, free: Tensor
) -> None:
    """Every alignment has the same softmax normalisers. So the loss is the cross-entropy of any
    one label a frame, which the fused code computes, plus a correction on the logits alone."""
    with torch.no_grad():
        total, shares = lattice.posterior(scores)
        likeliest = shares.argmax(2, keepdim=True)
        counted = torch.where(free, scores.gather(2, likeliest)[:, :, 0], 0)
        gradient = (torch.zeros_like(shares).scatter_(2, likeliest, 1) - shares) * free[:, :, None]
    context.add_cross_entropy(states, lattice.labels.gather(1, likeliest[:, :, 0]), weight=free)
    sharp = 1 - context.label_smoothing
    context.add_with_gradients(sharp * (counted.sum() - total.sum()), (scores, sharp * gradient))
