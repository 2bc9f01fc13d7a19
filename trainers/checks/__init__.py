"""Checks that training works on this machine, for `doctor` and `benchmarks.check_gpu`.

This module has what they share, and loads no torch.
"""

from collections.abc import Callable
from dataclasses import dataclass

from trainers.errors import InputError, TrainingError, summarise_error


@dataclass(frozen=True)
class CheckResult:
    name: str
    ok: bool
    detail: str
    """What was found, and after a failure, its remedy."""
    skipped: bool = False
    """Nothing was checked, which is no failure."""

    def __str__(self) -> str:
        outcome = "skipped" if self.skipped else "ok" if self.ok else "FAILED"
        return f"{outcome:<8}{self.name}: {self.detail}"


class CheckFailed(Exception):
    """A check has run, and what it found is wrong."""


class CheckSkipped(Exception):
    """A check cannot run, for want of something that is optional."""


def run_check(name: str, find: Callable[[], str], remedy: str) -> CheckResult:
    """`find` says what it found, or raises. Whatever it raises, the other checks go on."""
    try:
        return CheckResult(name, True, find())
    except CheckSkipped as reason:
        return CheckResult(name, True, str(reason), skipped=True)
    except (CheckFailed, InputError, TrainingError, OSError) as error:
        problem = str(error)
    except Exception as error:
        problem = summarise_error(error)
    return CheckResult(name, False, f"{problem.rstrip('.')}. {remedy}")


def require(passed: bool, finding: str) -> str:
    if not passed:
        raise CheckFailed(finding)
    return finding
