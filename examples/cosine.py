"""The pacing function `cosine`: the first and last stages are long, and the middle ones short."""

import math

from curriculum_search import pacing


@pacing
def cosine(stage, stages):
    """At the share x of the SAT phase, the stage is stages * (1 - cos(pi * x)) / 2. This is x."""
    return math.acos(1 - 2 * stage / stages) / math.pi
