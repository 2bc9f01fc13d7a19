"""What each step of a training run does, and so what the model after it is called. No torch.

The model at step s is a function of the steps before s. Naming it by just those is what lets
trials share checkpoints, and runs resume.
"""

import math
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Self

from trainers.curriculum.objective import CROSS_ENTROPY, Objective
from trainers.curriculum.schedule import N, Schedule
from trainers.files import name_of
from trainers.pretraining import META_KEYS
from trainers.recipe import Model, Recipe, Training, Tune

NUMERICS_VERSION = 1
"""Raised by any change that makes the same recipe train differently."""
AVERAGED_EVERY = 50
"""The checkpoints that are averaged lie this fraction of the steps apart."""


@dataclass(frozen=True)
class Pretraining:
    """How the helper corpora are learnt. With no inner steps, it is multitask learning."""

    temperature: float
    inner_steps: int = 0
    inner_rate: float = 0
    second_order: bool = False


@dataclass(frozen=True)
class Trajectory:
    model: Model
    training: Training
    schedule: Schedule
    cooldown_start: int
    corpus: str = ""
    """The digest of the vocabulary and the corpus, or whatever stands for it until they exist."""
    objective: Objective = CROSS_ENTROPY
    start: str = ""
    """Likewise for the weights that it starts from, unless they are random."""
    pretraining: Pretraining | None = None

    @classmethod
    def of(cls, model: Model, training: Training, schedule: Schedule) -> Self:
        cooldown_start = schedule.steps - round(training.cooldown * schedule.steps)
        return cls(model, training, schedule, cooldown_start)

    @classmethod
    def of_student(cls, recipe: Recipe) -> Self:
        planned = cls.of(recipe.model, recipe.training, recipe.curriculum.schedule())
        teacher, pretrained = cls.of_teacher(recipe).name, cls.of_pretraining(recipe, recipe.model)
        start = pretrained.name if pretrained else ""
        return replace(
            planned,
            corpus=name_of(teacher, recipe.teacher.beam) if recipe.training.distillation else "",
            objective=recipe.curriculum.compiled_objective(),
            start=teacher if recipe.curriculum.start_from_teacher else start,
        )

    @classmethod
    def of_teacher(cls, recipe: Recipe) -> Self:
        teacher = recipe.teacher
        planned = cls.of(teacher.model, teacher.training, Schedule.of([(teacher.steps, [1])]))
        pretrained = None if teacher.path else cls.of_pretraining(recipe, teacher.model)
        return replace(planned, start=pretrained.name) if pretrained else planned

    @classmethod
    def of_pretraining(cls, recipe: Recipe, size: Model) -> Self | None:
        """With the teacher's settings, so that nothing searched for the student repeats it."""
        pretrain, teacher = recipe.pretrain, recipe.teacher
        if not (pretrain and recipe.pretraining_batches):
            return None
        own = pretrain.model_dump(include={"learning_rate", "warmup_steps"}, exclude_none=True)
        dropout = teacher.model.dropout if pretrain.dropout is None else pretrain.dropout
        planned = cls.of(
            Model(**size.shape, dropout=dropout),
            teacher.training.model_copy(update=own),
            Schedule.of([(pretrain.updates, [1])]),
        )
        meta = pretrain.model_dump(include=META_KEYS) if pretrain.method == "meta" else {}
        return replace(planned, pretraining=Pretraining(pretrain.temperature, **meta))

    @classmethod
    def pretrainings(cls, recipe: Recipe) -> list[Self]:
        """One for the teacher and the student, unless they differ in size."""
        sizes = [recipe.teacher.model] if recipe.trains_teacher else []
        sizes += [] if recipe.curriculum.start_from_teacher else [recipe.model]
        paths = (cls.of_pretraining(recipe, size) for size in sizes)
        return list({path.name: path for path in paths if path}.values())

    def on(self, corpus: str) -> Self:
        return replace(self, corpus=corpus)

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @property
    def tune(self) -> Tune:
        """Random weights are not fine-tuned: they are all trained."""
        return self.training.tune if self.start else "all"

    def learning_rate(self, step: int) -> float:
        """Warm-up, inverse square root, and a linear cool-down. Steps count from 0."""
        progress = (step + 1) / self.training.warmup_steps
        rate = self.training.learning_rate * min(progress, 1 / math.sqrt(progress))
        if step < self.cooldown_start:
            return rate
        return rate * (self.steps - step) / (self.steps - self.cooldown_start + 1)

    @cached_property
    def origin(self) -> str:
        """The name of all that holds from the first step on."""
        model = self.model.model_dump(exclude={"copy_mode", "length_predictor"})
        training = self.training.model_dump(exclude={"cooldown", "distillation", "tune"})
        options = {
            "length_predictor": self.model.length_predictor,
            "start": self.start,
            "tune": self.tune != "all" and self.tune,
            "pretraining": self.pretraining and astuple(self.pretraining),
        }
        # An option that is off stays out of the name, so that adding one renames nothing.
        model |= {key: value for key, value in options.items() if value}
        return name_of(NUMERICS_VERSION, self.corpus, model, training)

    def name_at(self, steps: int) -> str:
        """The name of the model after this many steps."""
        done = self.schedule.prefix(steps)
        task_n = self._task_n if done.trains(N) else None
        cooldown = (self.cooldown_start, self.steps) if steps > self.cooldown_start else None
        return name_of(self.origin, done.spans(), task_n, cooldown)

    @cached_property
    def _task_n(self) -> object:
        """All that only matters at k = N."""
        if self.objective == CROSS_ENTROPY:
            return self.model.copy_mode
        copy_mode = None if self.objective.upsample else self.model.copy_mode
        return copy_mode, astuple(self.objective)

    @cached_property
    def name(self) -> str:
        return self.name_at(self.steps)

    @cached_property
    def turns(self) -> list[int]:
        """The steps at which something changes, and so where another run may part from this one."""
        ends = {stage.end for stage in self.schedule.stages} | {self.cooldown_start}
        return sorted(ends - {0})

    def last_steps(self, count: int) -> list[int]:
        """Those of the checkpoints that `decoding.average` takes, from the last one back."""
        return list(range(self.steps, 0, -max(self.steps // AVERAGED_EVERY, 1))[:count])

    def shared_steps(self, other: Self) -> int:
        """How many first steps the two have in common."""
        if self.origin != other.origin:
            return 0
        shared, same_n = 0, self._task_n == other._task_n
        for own, theirs in zip(self.schedule.stages, other.schedule.stages, strict=False):
            if (own.start, own.ks) != (theirs.start, theirs.ks) or (N in own.ks and not same_n):
                break
            shared = min(own.end, theirs.end)
        if (self.cooldown_start, self.steps) == (other.cooldown_start, other.steps):
            return shared
        return min(shared, self.cooldown_start, other.cooldown_start)
