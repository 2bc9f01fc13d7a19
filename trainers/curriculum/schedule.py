"""A schedule: from this step to that step, train these k."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Literal, Self

N: Final = "N"
K = int | Literal["N"]
"""A task: how many tokens are written at once. N is the whole sentence."""


@dataclass(frozen=True)
class Stage:
    """Steps `start` up to but not including `end` train the tasks `ks`."""

    start: int
    end: int
    ks: tuple[K, ...]

    @property
    def steps(self) -> int:
        return self.end - self.start

    @property
    def label(self) -> str:
        return "+".join(map(str, self.ks))


@dataclass(frozen=True)
class Schedule:
    """Stages in one normal form, so that two schedules which train alike are equal."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, spans: Iterable[tuple[int, Iterable[K]]]) -> Self:
        """Lay (steps, ks) spans end to end, leaving out empty ones and joining equal neighbours."""
        stages: list[Stage] = []
        end = 0
        for steps, tasks in spans:
            if steps <= 0:
                continue
            ks = tuple(sorted(set(tasks), key=lambda k: float("inf") if k == N else k))
            start = stages.pop().start if stages and stages[-1].ks == ks else end
            end += steps
            stages.append(Stage(start, end, ks))
        return cls(tuple(stages))

    @property
    def steps(self) -> int:
        return self.stages[-1].end if self.stages else 0

    @property
    def label(self) -> str:
        return " → ".join(f"{stage.label}×{stage.steps}" for stage in self.stages)

    def ks_at(self, step: int) -> tuple[K, ...]:
        return next(stage.ks for stage in self.stages if step < stage.end)

    def spans(self) -> list[tuple[int, tuple[K, ...]]]:
        return [(stage.steps, stage.ks) for stage in self.stages]

    def prefix(self, steps: int) -> Self:
        """The first `steps` steps."""
        return self.of((min(stage.end, steps) - stage.start, stage.ks) for stage in self.stages)

    def trains(self, k: K) -> bool:
        return any(k in stage.ks for stage in self.stages)
