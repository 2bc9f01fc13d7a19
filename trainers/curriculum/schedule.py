"""Training schedules: the tasks to train in each range of steps (Liu et al. 2020).

A task is a value of k, the number of tokens decoded in parallel. k = 1 is autoregressive, and k = N
is non-autoregressive.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final, Literal, Self

N: Final = "N"
K = int | Literal["N"]
"""A task: the number of tokens decoded per step. N is the whole sentence."""
Targets = Literal["original", "distilled"]
"""The origin of the training targets: the corpus's references, or the teacher's translations."""


def group_size(k: K) -> float:
    """Return k as a number that can be compared, with N as infinity."""
    return float("inf") if k == N else k


@dataclass(frozen=True)
class TaskMix:
    """The tasks that share each batch of a stage, and the targets that they train on."""

    ks: tuple[K, ...]
    weights: tuple[float, ...] = ()
    """The fraction of a batch for each task; empty if the fractions are equal."""
    targets: Targets | None = None
    """The targets to train on; None for those of the student's own corpus."""

    @classmethod
    def of(
        cls, ks: Sequence[K], weights: Sequence[float] | None = None, targets: Targets | None = None
    ) -> Self:
        """Build a mix in normal form, so that two mixes which train alike are equal.

        The tasks are sorted, those of weight 0 are dropped, and the weights are normalised.
        """
        weighted_tasks = zip(ks, weights or [1] * len(ks), strict=True)
        active_tasks = [(k, weight) for k, weight in weighted_tasks if weight]
        weight_by_k = dict(sorted(active_tasks, key=lambda task: group_size(task[0])))
        total = sum(weight_by_k.values())
        shares = tuple(round(weight / total, 6) for weight in weight_by_k.values())
        return cls(tuple(weight_by_k), shares if len(set(shares)) > 1 else (), targets)

    @property
    def shares(self) -> dict[K, float]:
        """The fraction of a batch for each task."""
        return dict(zip(self.ks, self.weights or [1 / len(self.ks)] * len(self.ks), strict=True))

    @property
    def label(self) -> str:
        """A display string, such as `4+N(0.25:0.75)(original)`."""
        details = [":".join(f"{weight:.2g}" for weight in self.weights), self.targets]
        return "+".join(map(str, self.ks)) + "".join(f"({detail})" for detail in details if detail)


@dataclass(frozen=True)
class Stage:
    """A range of steps with one task mix, from `start` up to but not including `end`."""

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
    """Consecutive stages in normal form, so that two schedules which train alike are equal."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, segments: Iterable[tuple[int, TaskMix | Sequence[K]]]) -> Self:
        """Concatenate (steps, tasks) segments, dropping empty ones and merging equal neighbours."""
        stages: list[Stage] = []
        end = 0
        for steps, tasks in segments:
            if steps <= 0:
                continue
            task_mix = tasks if isinstance(tasks, TaskMix) else TaskMix.of(tasks)
            start = end
            end += steps
            if stages and stages[-1].task_mix == task_mix:
                start = stages.pop().start
            stages.append(Stage(start, end, task_mix))
        return cls(tuple(stages))

    @property
    def steps(self) -> int:
        return self.stages[-1].end if self.stages else 0

    @property
    def label(self) -> str:
        return " → ".join(f"{stage.label}×{stage.steps}" for stage in self.stages)

    def at(self, step: int) -> TaskMix:
        """Return the task mix of a step, counted from 0."""
        return next(stage.task_mix for stage in self.stages if step < stage.end)

    def stage_tuples(self) -> list[tuple[object, ...]]:
        """Return (steps, ks, any weights, any targets) per stage. Store keys hash this form."""
        return [
            (stage.steps, stage.ks, *filter(None, [stage.task_mix.weights, stage.task_mix.targets]))
            for stage in self.stages
        ]

    def prefix(self, steps: int) -> Self:
        """Return the schedule of the first `steps` steps."""
        return self.of(
            (min(stage.end, steps) - stage.start, stage.task_mix) for stage in self.stages
        )

    def trains(self, k: K) -> bool:
        """Return whether any stage trains the task k."""
        return any(k in stage.ks for stage in self.stages)

    def phases(self, final_k: K) -> tuple[int, int, int]:
        """Return the step counts at k = 1 alone, at any other tasks, and at `final_k` alone."""
        final_steps = self._steps_at(final_k)
        autoregressive_steps = 0 if final_k == 1 else self._steps_at(1)
        return autoregressive_steps, self.steps - autoregressive_steps - final_steps, final_steps

    def _steps_at(self, k: K) -> int:
        """Return the number of steps that train the task k alone."""
        return sum(stage.steps for stage in self.stages if stage.ks == (k,))

    def uses_targets(self, targets: Targets | None) -> bool:
        return any(stage.task_mix.targets == targets for stage in self.stages)

    def relative_to_corpus(self, corpus_targets: Targets, default: Targets) -> Self:
        """Return a copy in which a stage names its targets only if they are not `corpus_targets`.

        `default` is the targets of a stage that names none in this schedule.
        """

        def relative(task_mix: TaskMix) -> TaskMix:
            targets = task_mix.targets or default
            return replace(task_mix, targets=None if targets == corpus_targets else targets)

        return self.of((stage.steps, relative(stage.task_mix)) for stage in self.stages)
