"""A schedule: from this step to that step, train these k."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

N: Final = "N"
K = int | Literal["N"]
"""A task: how many tokens are written at once. N is the whole sentence."""
Targets = Literal["original", "distilled"]


def group_size(k: K) -> float:
    return float("inf") if k == N else k


@dataclass(frozen=True)
class TaskMix:
    """What the steps of a stage train."""

    ks: tuple[K, ...]
    weights: tuple[float, ...] = ()
    """Each task's share of a batch, unless they are equal."""
    targets: Targets | None = None
    """Whose translations are learnt, unless they are those of the student's own corpus."""

    @classmethod
    def of(
        cls, ks: Sequence[K], weights: Sequence[float] | None = None, targets: Targets | None = None
    ) -> Self:
        """In one normal form, so that two lessons which train alike are equal."""
        weighted = zip(ks, weights or [1] * len(ks), strict=True)
        by_k = dict(sorted(((k, w) for k, w in weighted if w), key=lambda one: group_size(one[0])))
        shares = tuple(round(weight / sum(by_k.values()), 6) for weight in by_k.values())
        return cls(tuple(by_k), shares if len(set(shares)) > 1 else (), targets)

    @property
    def shares(self) -> dict[K, float]:
        return dict(zip(self.ks, self.weights or [1 / len(self.ks)] * len(self.ks), strict=True))

    @property
    def label(self) -> str:
        notes = [":".join(f"{weight:.2g}" for weight in self.weights), self.targets]
        return "+".join(map(str, self.ks)) + "".join(f"({note})" for note in notes if note)


@dataclass(frozen=True)
class Stage:
    """Steps `start` up to but not including `end`."""

    start: int
    end: int
    task_mix: TaskMix

    @property
    def steps(self) -> int:
        return self.end - self.start

    @property
    def ks(self) -> tuple[K, ...]:
        return self.task_mix.ks

    @property
    def label(self) -> str:
        return self.task_mix.label


@dataclass(frozen=True)
class Schedule:
    """Stages in one normal form, so that two schedules which train alike are equal."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, spans: Iterable[tuple[int, TaskMix | Sequence[K]]]) -> Self:
        """Lay spans of steps end to end, leaving out empty ones and joining equal neighbours."""
        stages: list[Stage] = []
        end = 0
        for steps, tasks in spans:
            if steps <= 0:
                continue
            lesson = tasks if isinstance(tasks, TaskMix) else TaskMix.of(tasks)
            start = stages.pop().start if stages and stages[-1].task_mix == lesson else end
            end += steps
            stages.append(Stage(start, end, lesson))
        return cls(tuple(stages))

    @property
    def steps(self) -> int:
        return self.stages[-1].end if self.stages else 0

    @property
    def label(self) -> str:
        return " → ".join(f"{stage.label}×{stage.steps}" for stage in self.stages)

    def at(self, step: int) -> TaskMix:
        return next(stage.task_mix for stage in self.stages if step < stage.end)

    def stage_tuples(self) -> list[tuple[object, ...]]:
        """Each stage's steps and tasks, then any weights and targets. Stored names are of these."""
        return [
            (stage.steps, stage.ks, *filter(None, [stage.task_mix.weights, stage.task_mix.targets]))
            for stage in self.stages
        ]

    def prefix(self, steps: int) -> Self:
        """The first `steps` steps."""
        return self.of(
            (min(stage.end, steps) - stage.start, stage.task_mix) for stage in self.stages
        )

    def trains(self, k: K) -> bool:
        return any(k in stage.ks for stage in self.stages)

    def phases(self, final: K) -> tuple[int, int, int]:
        """The steps at k = 1 alone, at any other tasks, and at the final k alone."""
        at, last = (sum(s.steps for s in self.stages if s.ks == (k,)) for k in (1, final))
        return (0, self.steps - last, last) if final == 1 else (at, self.steps - at - last, last)

    def uses_targets(self, targets: Targets | None) -> bool:
        return any(stage.task_mix.targets == targets for stage in self.stages)

    def relative_to_corpus(self, own: Targets, default: Targets) -> Self:
        """For a student whose corpus has the targets `own`: only the other stages name theirs."""

        def named(lesson: TaskMix) -> TaskMix:
            targets = lesson.targets or default
            return replace(lesson, targets=None if targets == own else targets)

        return self.of((stage.steps, named(stage.task_mix)) for stage in self.stages)
