"""How the SAT phase's steps are divided among its stages (Liu et al. 2020, Table 3)."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from numbers import Real

from trainers.plugins import bad_return_error, plugin_errors

ARGUMENTS = ("stage", "stages", "base", "rate")


@dataclass(frozen=True)
class Pacing:
    """A function that gives the share of the SAT phase that has passed when a stage begins."""

    name: str
    function: Callable[..., float]
    arguments: tuple[str, ...]
    """The ARGUMENTS that it takes. `base` and `rate` have an effect only if it takes them."""

    def starts(self, stages: int, base: float, rate: float) -> list[float]:
        starts = [0.0]
        for stage in range(1, stages):
            given = dict(zip(ARGUMENTS, (stage, stages, base, rate), strict=True))
            with plugin_errors():
                start: object = self.function(**{name: given[name] for name in self.arguments})
            if not (isinstance(start, Real) and starts[-1] <= float(start) < math.inf):
                problem = (
                    f"gave {start!r} for stage {stage}, and should give {starts[-1]:g} or more"
                )
                raise bad_return_error(self.function, problem)
            starts.append(float(start))
        return starts


def pacing(function: Callable[..., float]) -> Pacing:
    """Make a function a choice for `curriculum.pacing`, under its own name."""
    arguments = tuple(inspect.signature(function).parameters)
    if "stage" not in arguments or not set(arguments) <= set(ARGUMENTS):
        raise TypeError("a pacing function takes stage, and may take stages, base and rate")
    return Pacing(function.__name__, function, arguments)


# Table 3 gives the stage (from 0) at x = rate * i / S. These solve it for i / S.


@pacing
def linear(stage: int, rate: float) -> float:
    """stage = floor(x)"""
    return stage / rate


@pacing
def logarithmic(stage: int, base: float, rate: float) -> float:
    """stage = floor(log_base(x + 1))"""
    return (base**stage - 1) / rate


@pacing
def exponential(stage: int, base: float, rate: float) -> float:
    """stage = floor(base ** x) - 1"""
    return math.log(stage + 1, base) / rate


PACINGS = {function.name: function for function in (linear, logarithmic, exponential)}


def stage_starts_from_shares(shares: Sequence[float]) -> list[float]:
    """Where each stage begins, given the user's own shares."""
    return [before / sum(shares) for before in accumulate([0, *shares[:-1]])]


def split_steps(steps: int, starts: Sequence[float]) -> list[int]:
    """Cut `steps` at the given fractions of it. Stages that are never reached get none."""
    # Rounded first, so that floating-point dust cannot move an exact boundary by a step.
    cuts = [math.ceil(round(min(start, 1) * steps, 6)) for start in starts]
    return [end - start for start, end in pairwise([*cuts, steps])]
