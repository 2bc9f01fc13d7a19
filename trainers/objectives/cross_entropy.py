"""The objective of Liu et al. (2020), and of every finite k."""

from trainers.curriculum.objective import Objective
from trainers.objectives.lesson import Lesson


def cross_entropy(lesson: Lesson, objective: Objective) -> None:
    lesson.add_cross_entropy(lesson.decode(lesson.inputs), lesson.batch.target)
