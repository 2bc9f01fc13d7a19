"""Early stopping that is fair to curricula. docs/search.md has the evidence for the rule.

A trial's score in mid-curriculum says little: it has not yet been asked to write all tokens at
once. So at each rung a short probe teaches a copy of it to, and the probes are compared.
"""

import math
from collections.abc import Iterable

from trainers.training.trajectory import Trajectory

RUNGS = {1 / 2: 1 / 6}
"""At this share of its steps, this share of the trials goes on. An earlier probe only rewards
reaching N early."""
PROBE = 1 / 20


def rungs(trajectory: Trajectory) -> list[int]:
    """The steps at which a trial is probed."""
    steps = [math.ceil(share * trajectory.steps) for share in RUNGS]
    return [step for step in steps if step < trajectory.cooldown_start]


def probe_steps(trajectory: Trajectory) -> int:
    return max(round(PROBE * trajectory.steps), 1)


def survives(score: float, rivals: Iterable[float], survivors: float) -> bool:
    """Whether `score` is among the best at its rung so far.

    Trials that have not parted yet have one probe between them, and count once.
    """
    scores = sorted({score, *rivals}, reverse=True)
    return scores.index(score) < math.ceil(survivors * len(scores))
