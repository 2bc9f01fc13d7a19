"""What each step of a training run does, and so what the model after it is called. No torch.

The model at step s is a function of its inputs and of the steps before s. Naming it by just those
is what lets trials share checkpoints, and runs resume.
"""

import math
from dataclasses import astuple, dataclass, replace
from typing import Self

from trainers.caching import cached_property
from trainers.config.recipe import Recipe
from trainers.config.sections import META_LEARNING_KEYS, Training
from trainers.curriculum.schedule import N, Schedule
from trainers.files import content_hash
from trainers.model.config import ModelConfig
from trainers.objectives import DEFAULT_OBJECTIVE, Objective

NUMERICS_VERSION = 1
"""Raised by a change that makes every objective train differently. Each has its own version too."""
AVERAGED_EVERY = 50
"""The checkpoints that are averaged lie this fraction of the steps apart."""


@dataclass(frozen=True)
class Pretraining:
    """How the auxiliary corpora are learnt. With no inner steps, it is multitask learning."""

    temperature: float
    inner_steps: int = 0
    inner_rate: float = 0
    second_order: bool = False


@dataclass(frozen=True)
class TrainingSpec:
    """It knows nothing of the corpus or the first weights. The `of_` methods take a recipe that is
    `effective`."""

    model: ModelConfig
    training: Training
    schedule: Schedule
    cooldown_start: int
    objective: Objective = DEFAULT_OBJECTIVE
    annealing: tuple[int, int] = (0, 0)
    """The steps between which the objective's `progress` goes from 0 to 1."""
    pretraining: Pretraining | None = None

    @classmethod
    def of(cls, model: ModelConfig, training: Training, schedule: Schedule) -> Self:
        cooldown_start = schedule.steps - round(training.cooldown * schedule.steps)
        return cls(model, training, schedule, cooldown_start)

    @classmethod
    def for_student(cls, recipe: Recipe) -> Self:
        schedule, objective = recipe.schedule, recipe.curriculum.chosen_objective()
        first = next((stage.start for stage in schedule.stages if N in stage.ks), 0)
        return replace(
            cls.of(recipe.student_model, recipe.training, schedule),
            objective=objective,
            annealing=(first, schedule.steps) if objective.anneals else (0, 0),
        )

    @classmethod
    def for_teacher(cls, recipe: Recipe) -> Self:
        teacher = recipe.teacher
        return cls.of(teacher.model, teacher.training, Schedule.of([(teacher.steps, [1])]))

    @classmethod
    def for_pretraining(cls, recipe: Recipe, config: ModelConfig) -> Self:
        """It takes the teacher's settings, so that nothing searched for the student repeats it."""
        pretrain, teacher = recipe.pretrain, recipe.teacher
        assert pretrain
        own = pretrain.model_dump(include={"learning_rate", "warmup_steps"}, exclude_none=True)
        dropout = teacher.model.dropout if pretrain.dropout is None else pretrain.dropout
        layers = config.architecture | config.model_dump(include={"rotary", "qk_norm"})
        training_spec = cls.of(
            ModelConfig(**layers, dropout=dropout, zero_start=teacher.model.zero_start),
            teacher.training.model_copy(update=own | {"tune": "all"}),
            Schedule.of([(pretrain.updates, [1])]),
        )
        meta = {
            k: getattr(pretrain, k)
            for k in META_LEARNING_KEYS
            if recipe.has_effect(f"pretrain.{k}")
        }
        return replace(training_spec, pretraining=Pretraining(pretrain.temperature, **meta))

    @property
    def steps(self) -> int:
        return self.schedule.steps

    def learning_rate(self, step: int) -> float:
        """Warm-up, inverse square root or a flat rate, and a linear cool-down. Steps count from 0.

        It is Adam's. Muon's rises and falls with it.
        """
        progress = (step + 1) / self.training.warmup_steps
        decayed = 1 if self.training.flat_rate else 1 / math.sqrt(progress)
        rate = self.training.learning_rate * min(progress, decayed)
        if step < self.cooldown_start:
            return rate
        return rate * (self.steps - step) / (self.steps - self.cooldown_start + 1)

    def annealed(self, step: int) -> float:
        first, last = self.annealing
        return min(max((step - first) / (last - first), 0), 1) if last else 0

    def checkpoint_prefix(self, corpus: str, start: str) -> str:
        """The name of all that holds from the first step on, given its two inputs' names.

        `start` is empty for random weights.
        """
        model = self.model.architecture | {"dropout": self.model.dropout}
        # Accumulation, like the number of processes, changes nothing but the rounding.
        unnamed = {"cooldown", "distillation", "distil_monolingual", "accumulation"}
        optional = {"tune", "optimiser", "muon_rate", "flat_rate"}
        training = self.training.model_dump(exclude=unnamed | optional)
        options = {
            "muon_rate": self.training.optimiser == "muon" and self.training.muon_rate,
            "flat_rate": self.training.flat_rate,
            "zero_start": self.model.zero_start,
            "length_predictor": self.model.length_predictor,
            "head": self.model.head,
            "start": start,
            "tune": self.training.tune != "all" and self.training.tune,
            "pretraining": self.pretraining and astuple(self.pretraining),
        }
        # An option that is off stays out of the name, so that adding one renames nothing.
        model |= {key: value for key, value in options.items() if value}
        return content_hash(NUMERICS_VERSION, corpus, model, training)

    def hash_at(self, prefix: str, steps: int) -> str:
        """The name of the model after this many steps."""
        done = self.schedule.prefix(steps)
        task_n = self.nat_task_key if done.trains(N) else None
        cooldown = (self.cooldown_start, self.steps) if steps > self.cooldown_start else None
        return content_hash(prefix, done.stage_tuples(), task_n, cooldown)

    @cached_property
    def nat_task_key(self) -> object:
        """The part of a name that only matters at k = N."""
        return self.objective.checkpoint_key_part(self.model.copy_mode, self.annealing)

    @cached_property
    def branch_points(self) -> list[int]:
        """The steps at which something changes, and so where another run may part from this one."""
        ends = {stage.end for stage in self.schedule.stages} | {self.cooldown_start}
        return sorted(ends - {0})

    def last_steps(self, count: int) -> list[int]:
        """The steps of the checkpoints that `decoding.average` takes, from the last one back."""
        return list(range(self.steps, 0, -max(self.steps // AVERAGED_EVERY, 1))[:count])

    def shared_steps(self, other: Self) -> int:
        """How many first steps the two have in common, if they have one checkpoint prefix."""
        shared, same_n = 0, self.nat_task_key == other.nat_task_key
        for own, theirs in zip(self.schedule.stages, other.schedule.stages, strict=False):
            if (own.start, own.task_mix) != (theirs.start, theirs.task_mix):
                break
            if N in own.ks and not same_n:
                break
            shared = min(own.end, theirs.end)
        if (self.cooldown_start, self.steps) == (other.cooldown_start, other.steps):
            return shared
        return min(shared, self.cooldown_start, other.cooldown_start)
