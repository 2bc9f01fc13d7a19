"""The objectives: the loss and the decoder of the fully non-autoregressive task, k = N.

Importing this loads no torch. An objective imports its `modeling` module when it is first used.
"""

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
"""The objective of Liu et al. (2020). Every finite k trains on it too."""
