"""What the task k = N trains on, and how the result is decoded. Importing this loads no torch."""

from trainers.objectives.base import CrossEntropy, Objective
from trainers.objectives.ctc import CTC, CTCGlancing
from trainers.objectives.dag import DAG
from trainers.objectives.fertility import Fertility
from trainers.objectives.glancing import Glancing
from trainers.objectives.refinement import Refinement

OBJECTIVES: dict[str, type[Objective]] = {
    objective.name: objective
    for objective in (CrossEntropy, Refinement, Glancing, CTC, CTCGlancing, DAG, Fertility)
}
DEFAULT_OBJECTIVE = CrossEntropy()
"""The paper's objective. Every finite k trains on it too."""
