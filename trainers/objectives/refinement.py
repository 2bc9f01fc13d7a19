"""Iterative refinement (Lee, Mansimov and Cho 2018). One decoder both writes and rewrites."""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.curriculum.objective import Objective
from trainers.data.tokens import END
from trainers.model.tasks import rewriting_input
from trainers.objectives.lesson import Lesson

CORRUPTED = 0.25
"""The share of a reference's positions that are meddled with. At a half, the decoder learns to
distrust its input, and rewrites less well."""


def refinement(lesson: Lesson, objective: Objective) -> None:
    target, weight = lesson.batch.target, lesson.live / objective.passes
    states = lesson.decode(lesson.inputs)
    lesson.add_cross_entropy(states, target, weight)
    for noise in lesson.batch.noise.chunk(objective.passes - 1, dim=2):
        choice, fate, token = noise.unbind(2)
        noisy = corrupted(target, lesson.live, fate, token, len(lesson.embedding))
        draft = torch.where(choice[:, :1] < objective.denoising, noisy, lesson.best_tokens(states))
        states = lesson.decode(rewriting_input(draft))
        lesson.add_cross_entropy(states, target, weight)


def corrupted(target: Tensor, live: Tensor, fate: Tensor, token: Tensor, vocab_size: int) -> Tensor:
    """In equal shares, a token is repeated over the next, swapped with it, or replaced at random.

    `fate` and `token` are uniform in [0, 1).
    """
    kind, has_next = (3 * fate / CORRUPTED).long(), F.pad(live[:, 1:], (0, 1))
    repeats, swaps = (kind == 0) & has_next, (kind == 1) & has_next
    noisy = torch.where(kind == 2, END + 1 + (token * (vocab_size - END - 1)).long(), target)
    noisy = torch.where(swaps, target.roll(-1, 1), noisy.clamp(max=vocab_size - 1))
    return torch.where((repeats | swaps).roll(1, 1), target.roll(1, 1), noisy)
