"""Checks that training works on this machine, for `doctor` and `benchmarks.check_gpu`.

A check is a function that returns a description of what it measured, or raises. This module runs
one, and does not import torch.
"""

from collections.abc import Callable
from dataclasses import dataclass

from trainers.errors import InputError, TrainingError, summarise_error


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check, which prints as a line of `doctor`'s output."""

    name: str
    ok: bool
    detail: str
    """A description of what was measured, followed by the remedy if the check failed."""
    skipped: bool = False
    """Whether the check could not run, which does not count as a failure."""

    def __str__(self) -> str:
        outcome = "ok" if self.ok else "FAILED"
        if self.skipped:
            outcome = "skipped"
        return f"{outcome:<8}{self.name}: {self.detail}"


class CheckFailed(Exception):
    """A check ran and got a wrong result."""


class CheckSkipped(Exception):
    """A check cannot run because an optional dependency is missing."""


def run_check(name: str, check: Callable[[], str], remedy: str) -> CheckResult:
    """Run `check`, and turn any exception into a failed result that ends with `remedy`."""
    try:
        return CheckResult(name, True, check())
    except CheckSkipped as reason:
        return CheckResult(name, True, str(reason), skipped=True)
    except (CheckFailed, InputError, TrainingError, OSError) as error:
        problem = str(error)
    except Exception as error:
        problem = summarise_error(error)
    return CheckResult(name, False, f"{problem.rstrip('.')}. {remedy}")


def require(passed: bool, detail: str) -> str:
    """Return `detail` if `passed`, and otherwise raise CheckFailed with it."""
    if not passed:
        raise CheckFailed(detail)
    return detail
