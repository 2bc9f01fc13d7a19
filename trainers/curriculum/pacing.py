"""Pacing functions, which divide the SAT phase's steps into stages (Liu et al. 2020, Table 3).

The SAT (semi-autoregressive) phase lies between the autoregressive and non-autoregressive phases.
Each of its stages trains a larger number of tokens per decoding step.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from numbers import Real

from trainers.plugins import bad_return_error, plugin_errors

PACING_ARGUMENTS = ("stage", "stages", "base", "rate")


@dataclass(frozen=True)
class Pacing:
    """A function that gives the share of the SAT phase that has passed when a stage begins."""

    name: str
    function: Callable[..., float]
    arguments: tuple[str, ...]
    """The function's parameters. The settings `base` and `rate` matter only if they are here."""

    def starts(self, stages: int, base: float, rate: float) -> list[float]:
        """Return each stage's start as a fraction of the phase, checking that none decreases."""
        starts = [0.0]
        for stage in range(1, stages):
            values = dict(zip(PACING_ARGUMENTS, (stage, stages, base, rate), strict=True))
            with plugin_errors():
                start: object = self.function(**{name: values[name] for name in self.arguments})
            if not (isinstance(start, Real) and starts[-1] <= float(start) < math.inf):
                problem = (
                    f"gave {start!r} for stage {stage}, and should give {starts[-1]:g} or more"
                )
                raise bad_return_error(self.function, problem)
            starts.append(float(start))
        return starts


def pacing(function: Callable[..., float]) -> Pacing:
    """Decorate a function to make it a choice for `curriculum.pacing`, under its own name."""
    arguments = tuple(inspect.signature(function).parameters)
    if "stage" not in arguments or not set(arguments) <= set(PACING_ARGUMENTS):
        raise TypeError("a pacing function takes stage, and may take stages, base and rate")
    return Pacing(function.__name__, function, arguments)


# Table 3 gives the stage (from 0) at step i of the phase's S steps, in terms of x = rate * i / S.
# Each function below solves that for i / S.


@pacing
def linear(stage: int, rate: float) -> float:
    """Return the fraction of the phase at which floor(x) reaches `stage`."""
    return stage / rate


@pacing
def logarithmic(stage: int, base: float, rate: float) -> float:
    """Return the fraction of the phase at which floor(log_base(x + 1)) reaches `stage`."""
    return (base**stage - 1) / rate


@pacing
def exponential(stage: int, base: float, rate: float) -> float:
    """Return the fraction of the phase at which floor(base ** x) - 1 reaches `stage`."""
    return math.log(stage + 1, base) / rate


PACINGS = {function.name: function for function in (linear, logarithmic, exponential)}


def stage_starts_from_shares(shares: Sequence[float]) -> list[float]:
    """Return each stage's start as a fraction of the phase, given the stages' relative lengths."""
    return [elapsed / sum(shares) for elapsed in accumulate([0, *shares[:-1]])]


def split_steps(steps: int, starts: Sequence[float]) -> list[int]:
    """Return each stage's step count, given its fractional start. A stage past the end gets 0."""
    # Rounded first, so that floating-point error cannot move an exact boundary by a step.
    boundaries = [math.ceil(round(min(start, 1) * steps, 6)) for start in starts]
    return [end - start for start, end in pairwise([*boundaries, steps])]
