"""The specification of a training run: what each step does, and the hash of its result. No torch.

The weights after step s depend only on the corpus, the initial weights and the first s steps.
Hashing exactly those is what lets trials share checkpoints, and runs resume.

A task is a value of k, the number of tokens that the decoder predicts at once: k = 1 is
autoregressive, and k = N is fully non-autoregressive (NAT).
"""

import math
from dataclasses import astuple, dataclass, replace
from typing import Self

from trainers.caching import cached_property
from trainers.config.recipe import Recipe
from trainers.config.sections import META_LEARNING_KEYS, Training
from trainers.curriculum.schedule import N, Schedule
from trainers.files import content_hash
from trainers.model.config import LAYER_KINDS, ModelConfig
from trainers.objectives import DEFAULT_OBJECTIVE, Objective

NUMERICS_VERSION = 1
"""Bump this when every objective trains differently. Each objective also has its own version."""
AVERAGING_INTERVALS = 50
"""Averaged checkpoints are `steps // AVERAGING_INTERVALS` steps apart."""


@dataclass(frozen=True)
class Pretraining:
    """Settings for pre-training on the auxiliary corpora: MAML, or multitask if `inner_steps` is 0.

    `temperature` evens out how often corpora of different sizes are sampled.
    """

    temperature: float
    inner_steps: int = 0
    inner_rate: float = 0
    second_order: bool = False


@dataclass(frozen=True)
class TrainingSpec:
    """Everything that determines a training run, except its corpus and initial weights.

    The `for_*` constructors expect `recipe.effective()`, whose settings without effect are
    normalised.
    """

    model: ModelConfig
    training: Training
    schedule: Schedule
    """The curriculum: which tasks each step trains."""
    cooldown_start: int
    """The step at which the learning rate starts its linear decay towards zero."""
    objective: Objective = DEFAULT_OBJECTIVE
    annealing: tuple[int, int] = (0, 0)
    """The steps between which the objective's `progress` goes from 0 to 1."""
    pretraining: Pretraining | None = None

    @classmethod
    def _with_cooldown(cls, model: ModelConfig, training: Training, schedule: Schedule) -> Self:
        """Return a spec that cools down over the last `training.cooldown` share of its steps."""
        cooldown_start = schedule.steps - round(training.cooldown * schedule.steps)
        return cls(model, training, schedule, cooldown_start)

    @classmethod
    def for_student(cls, recipe: Recipe) -> Self:
        """Return the spec of the student, which follows the recipe's curriculum and objective."""
        schedule = recipe.schedule
        objective = recipe.curriculum.chosen_objective()
        first_nat_step = next((stage.start for stage in schedule.stages if N in stage.ks), 0)
        return replace(
            cls._with_cooldown(recipe.student_model, recipe.training, schedule),
            objective=objective,
            annealing=(first_nat_step, schedule.steps) if objective.anneals else (0, 0),
        )

    @classmethod
    def for_teacher(cls, recipe: Recipe) -> Self:
        """Return the spec of the autoregressive teacher, which trains only k = 1."""
        teacher = recipe.teacher
        return cls._with_cooldown(
            teacher.model, teacher.training, Schedule.of([(teacher.steps, [1])])
        )

    @classmethod
    def for_pretraining(cls, recipe: Recipe, config: ModelConfig) -> Self:
        """Return the spec for pre-training a model with the architecture of `config`, at k = 1.

        It uses the teacher's hyperparameters, so that searching the student's does not repeat it.
        """
        pretrain = recipe.pretrain
        assert pretrain
        teacher = recipe.teacher
        overrides = pretrain.model_dump(
            include={"learning_rate", "warmup_steps"}, exclude_none=True
        )
        dropout = teacher.model.dropout if pretrain.dropout is None else pretrain.dropout
        architecture = config.architecture | config.model_dump(include=set(LAYER_KINDS))
        spec = cls._with_cooldown(
            ModelConfig(**architecture, dropout=dropout, zero_start=teacher.model.zero_start),
            teacher.training.model_copy(update=overrides | {"tune": "all", "augmentation": 0.0}),
            Schedule.of([(pretrain.updates, [1])]),
        )
        maml_settings = {
            key: getattr(pretrain, key)
            for key in META_LEARNING_KEYS
            if recipe.has_effect(f"pretrain.{key}")
        }
        return replace(spec, pretraining=Pretraining(pretrain.temperature, **maml_settings))

    @property
    def steps(self) -> int:
        return self.schedule.steps

    def learning_rate(self, step: int) -> float:
        """Return Adam's learning rate at a 0-based step. Muon's is a fixed multiple of it.

        The schedule is a linear warm-up, then inverse square root decay or a flat rate, and
        finally a linear cool-down.
        """
        warmup_factor = (step + 1) / self.training.warmup_steps
        decay_factor = 1 if self.training.flat_rate else 1 / math.sqrt(warmup_factor)
        rate = self.training.learning_rate * min(warmup_factor, decay_factor)
        if step < self.cooldown_start:
            return rate
        return rate * (self.steps - step) / (self.steps - self.cooldown_start + 1)

    def annealing_progress(self, step: int) -> float:
        """Return how far the objective's annealing has got, from 0 to 1; 0 if it has none."""
        start, end = self.annealing
        return min(max((step - start) / (end - start), 0), 1) if end else 0

    def prefix_hash(self, corpus_hash: str, initial_weights_hash: str) -> str:
        """Return the hash of the inputs and of the settings that apply from the first step on.

        Only runs with the same prefix hash can share checkpoints. `initial_weights_hash` is empty
        for random initialisation.
        """
        model = self.model.architecture | {"dropout": self.model.dropout}
        # Accumulation and packing, like the number of processes, change nothing but the rounding.
        unhashed = {"cooldown", "distillation", "distil_monolingual", "accumulation", "packing"}
        optional = {"tune", "optimiser", "muon_rate", "flat_rate", "augmentation"}
        training = self.training.model_dump(exclude=unhashed | optional)
        options = {
            "muon_rate": self.training.muon_rate if self.training.optimiser == "muon" else None,
            "flat_rate": self.training.flat_rate,
            "augmentation": self.training.augmentation,
            "zero_start": self.model.zero_start,
            "length_predictor": self.model.length_predictor,
            "head": self.model.head,
            "start": initial_weights_hash,
            "tune": self.training.tune if self.training.tune != "all" else None,
            "pretraining": astuple(self.pretraining) if self.pretraining else None,
        }
        # An option that is off stays out of the hash, so that adding one changes no stored key.
        model |= {key: value for key, value in options.items() if value}
        return content_hash(NUMERICS_VERSION, corpus_hash, model, training)

    def hash_at(self, prefix_hash: str, steps: int) -> str:
        """Return the hash that identifies the weights after the first `steps` steps."""
        completed = self.schedule.prefix(steps)
        nat_task = self.nat_task_key if completed.trains(N) else None
        cooldown = (self.cooldown_start, self.steps) if steps > self.cooldown_start else None
        return content_hash(prefix_hash, completed.stage_tuples(), nat_task, cooldown)

    @cached_property
    def nat_task_key(self) -> object:
        """The settings, such as the objective's, that are hashed only once k = N is trained."""
        return self.objective.checkpoint_key_part(self.model.copy_mode, self.annealing)

    @cached_property
    def branch_points(self) -> list[int]:
        """The steps where another run may diverge: stage ends, and the cool-down's start."""
        ends = {stage.end for stage in self.schedule.stages} | {self.cooldown_start}
        return sorted(ends - {0})

    def averaging_steps(self, count: int) -> list[int]:
        """Return the steps of the last `count` checkpoints to average, latest first."""
        interval = max(self.steps // AVERAGING_INTERVALS, 1)
        return list(range(self.steps, 0, -interval)[:count])

    def shared_steps(self, other: Self) -> int:
        """Return how many initial steps two runs have in common, given equal prefix hashes."""
        shared = 0
        same_nat_task = self.nat_task_key == other.nat_task_key
        for stage, other_stage in zip(self.schedule.stages, other.schedule.stages, strict=False):
            if (stage.start, stage.task_mix) != (other_stage.start, other_stage.task_mix):
                break
            if N in stage.ks and not same_nat_task:
                break
            shared = min(stage.end, other_stage.end)
        if (self.cooldown_start, self.steps) == (other.cooldown_start, other.steps):
            return shared
        return min(shared, self.cooldown_start, other.cooldown_start)
