"""How the SAT phase's steps are divided among its stages (Liu et al. 2020, Table 3)."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

PacingFunction = Literal["linear", "logarithmic", "exponential"]


def stage_start(pacing: PacingFunction, stage: int, base: float) -> float:
    """Table 3, solved for the x = rate * i / S at which `stage` (from 0) begins."""
    match pacing:
        case "linear":  # stage = floor(x)
            return stage
        case "logarithmic":  # stage = floor(log_base(x + 1))
            return base**stage - 1
        case "exponential":  # stage = floor(base ** x) - 1
            return math.log(stage + 1, base)


def paced_steps(
    pacing: PacingFunction, stages: int, steps: int, base: float, rate: float
) -> list[int]:
    """Each stage's steps under a pacing function. Stages that it never reaches get none."""
    return _divide(steps, [stage_start(pacing, stage, base) / rate for stage in range(stages)])


def shared_steps(shares: Sequence[float], steps: int) -> list[int]:
    """Each stage's steps, in proportion to the user's own shares."""
    return _divide(steps, [before / sum(shares) for before in accumulate([0, *shares[:-1]])])


def _divide(steps: int, starts: Sequence[float]) -> list[int]:
    """Cut `steps` at the given fractions of it."""
    # Rounded first, so that floating-point dust cannot move an exact boundary by a step.
    cuts = [math.ceil(round(min(start, 1) * steps, 6)) for start in starts]
    return [end - start for start, end in pairwise([*cuts, steps])]
