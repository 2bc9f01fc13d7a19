"""Glancing (Qian et al. 2021): the worse a first pass does, the more of the reference is shown."""

import torch
from torch import Tensor

from trainers.curriculum.objective import Objective
from trainers.objectives.lesson import Lesson


def glancing(lesson: Lesson, objective: Objective) -> None:
    target = lesson.batch.target
    with torch.no_grad():
        shown = glances(lesson, lesson.decode(lesson.inputs), target)
    states = lesson.decode(torch.where(shown, target, lesson.inputs))
    lesson.add_cross_entropy(states, target, weight=~shown)


def glances(lesson: Lesson, first_pass: Tensor, wanted: Tensor) -> Tensor:
    """Which positions to show: at random, as many as the ratio times the sentence's errors."""
    errors = ((lesson.best_tokens(first_pass) != wanted) & lesson.live).sum(1, keepdim=True)
    lots = torch.where(lesson.live, lesson.batch.noise[:, :, 0], torch.inf)
    return lots.argsort(stable=True).argsort() < (lesson.batch.glance_ratio * errors).long()
