"""What the task k = N trains on. An objective is a function that adds losses to a `Lesson`."""

from collections.abc import Callable

from trainers.curriculum.objective import Objective, ObjectiveName
from trainers.objectives.cross_entropy import cross_entropy
from trainers.objectives.ctc import ctc, ctc_glancing
from trainers.objectives.glancing import glancing
from trainers.objectives.lesson import Lesson
from trainers.objectives.refinement import refinement

OBJECTIVES: dict[ObjectiveName, Callable[[Lesson, Objective], None]] = {
    "cross_entropy": cross_entropy,
    "refinement": refinement,
    "glancing": glancing,
    "ctc": ctc,
    "ctc_glancing": ctc_glancing,
}
