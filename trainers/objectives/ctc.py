"""CTC on an upsampled source (Libovický and Helcl 2018), alone or with glancing."""

import torch
from torch import Tensor

from trainers.curriculum.objective import Objective
from trainers.data.tokens import PAD
from trainers.objectives.glancing import glances
from trainers.objectives.lattice import NEVER, Lattice
from trainers.objectives.lesson import Lesson


def ctc(lesson: Lesson, objective: Objective) -> None:
    lattice, states = _lattice(lesson), lesson.decode(lesson.inputs)
    _add_ctc(lesson, lattice, states, _scores(lesson, lattice, states), lesson.live)


def ctc_glancing(lesson: Lesson, objective: Objective) -> None:
    """The glances are from the first pass's best alignment, and every alignment must keep them."""
    lattice = _lattice(lesson)
    with torch.no_grad():
        first_pass = lesson.decode(lesson.inputs)
        aligned = lattice.best(_scores(lesson, lattice, first_pass))
        shown = glances(lesson, first_pass, aligned)
    states = lesson.decode(torch.where(shown, aligned, lesson.inputs))
    certain = torch.where(lattice.labels[:, None] == aligned[:, :, None], 0.0, NEVER)
    scores = torch.where(shown[:, :, None], certain, _scores(lesson, lattice, states))
    _add_ctc(lesson, lattice, states, scores, lesson.live & ~shown)


def _lattice(lesson: Lesson) -> Lattice:
    """Without the end token. A row that carries no loss has no frames, and so gets no tokens."""
    target = lesson.batch.target[:, : lesson.batch.source.size(1)]
    return Lattice(target, ((target != PAD).sum(1) - 1) * lesson.live.any(1), lesson.live)


def _scores(lesson: Lesson, lattice: Lattice, states: Tensor) -> Tensor:
    with torch.autocast(states.device.type, enabled=False):
        return states.float() @ torch.embedding(lesson.embedding, lattice.labels).mT


def _add_ctc(
    lesson: Lesson, lattice: Lattice, states: Tensor, scores: Tensor, free: Tensor
) -> None:
    """Every alignment has the same softmax normalisers. So the loss is the cross-entropy of any
    one label a frame, which the fused code computes, plus a correction on the logits alone."""
    with torch.no_grad():
        total, shares = lattice.posterior(scores)
        likeliest = shares.argmax(2, keepdim=True)
        counted = torch.where(free, scores.gather(2, likeliest)[:, :, 0], 0)
        gradient = (torch.zeros_like(shares).scatter_(2, likeliest, 1) - shares) * free[:, :, None]
    lesson.add_cross_entropy(states, lattice.labels.gather(1, likeliest[:, :, 0]), weight=free)
    sharp = 1 - lesson.smoothing
    lesson.add(sharp * (counted.sum() - total.sum()), (scores, sharp * gradient))
