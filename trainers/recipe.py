"""A recipe: everything that determines one trained model. docs/file-format.md has the keys."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Strict, field_validator, model_validator

from trainers.curriculum.settings import Curriculum
from trainers.data.settings import Data
from trainers.pretraining import Pretrain
from trainers.settings import (
    Count,
    Fraction,
    Number,
    PositiveCount,
    PositiveNumber,
    Settings,
    Switch,
)

FORMAT_VERSION = 1
OTHER_SIZE = "curriculum.start_from_teacher needs a teacher of the student's size; make them equal"
STUDENTS_OWN = ("seed", "length_predictor")

Tune = Literal["all", "encoder", "embeddings"]


class Model(Settings):
    d_model: PositiveCount = 128
    d_hidden: PositiveCount = 256
    layers: PositiveCount = 2
    heads: PositiveCount = 4
    dropout: Fraction = 0.1
    # Pydantic's models have a `copy` method, so the key cannot be the field's name.
    copy_mode: Literal["prefix", "uniform"] = Field(default="prefix", alias="copy")
    length_predictor: Switch = False

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_model % self.heads or self.d_model % 2:
            raise ValueError(
                f"d_model ({self.d_model}) must be even and a multiple of heads ({self.heads})"
            )
        return self

    def parameters(self, vocab_size: int) -> int:
        """How many weights a model of this size has."""
        width, hidden = self.d_model, self.d_hidden
        attention, feed_forward, norm = 4 * width**2, 2 * width * hidden + hidden + width, 2 * width
        layer_pair = 3 * attention + 2 * feed_forward + 5 * norm
        predictor = width + 1 if self.length_predictor else 0
        return vocab_size * width + self.layers * layer_pair + 2 * norm + predictor

    @property
    def shape(self) -> dict[str, Any]:
        """What must agree for one model to start from another's weights."""
        return self.model_dump(include={"d_model", "d_hidden", "layers", "heads"})


class Training(Settings):
    batch_tokens: PositiveCount = 1024
    learning_rate: PositiveNumber = 0.003
    warmup_steps: PositiveCount = 200
    cooldown: Annotated[float, Strict(), Field(ge=0, le=1)] = 0.15
    label_smoothing: Fraction = 0.1
    clip_norm: Number = 1.0
    weight_decay: Number = 0.0
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.98
    distillation: Switch = True
    tune: Tune = "all"
    seed: Count = 1


class Teacher(Settings):
    path: Path | None = None
    steps: PositiveCount = 3000
    beam: Annotated[int, Strict(), Field(ge=1, le=64)] = 4
    model: Model = Model()
    training: Training = Training()


class Decoding(Settings):
    npd: Annotated[int, Strict(), Field(ge=1, le=99)] = 9
    dedup: Switch = True
    length_ratio: Annotated[float, Strict(), Field(gt=0, le=10)] | Literal["auto"] = "auto"
    iterations: Annotated[int, Strict(), Field(ge=1, le=100)] | Literal["adaptive"] = "adaptive"
    average: Annotated[int, Strict(), Field(ge=1, le=20)] = 1

    @field_validator("npd")
    @classmethod
    def _odd(cls, npd: int) -> int:
        if npd % 2 == 0:
            raise ValueError(f"npd counts 2B + 1 lengths, so it is odd; try {npd - 1} or {npd + 1}")
        return npd


class Recipe(Settings):
    version: Literal[1] = 1
    data: Data | Literal["demo"]
    pretrain: Pretrain | None = None
    model: Model = Model()
    training: Training = Training()
    teacher: Teacher = Teacher()
    curriculum: Curriculum = Curriculum()
    decoding: Decoding = Decoding()

    @model_validator(mode="before")
    @classmethod
    def _teacher_follows_student(cls, values: Any) -> Any:
        return with_teacher_settings(values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _teacher_fits(self) -> Self:
        copied = self.curriculum.start_from_teacher and not self.teacher.path
        if copied and self.model.shape != self.teacher.model.shape:
            raise ValueError(OTHER_SIZE)
        return self

    @property
    def iterations(self) -> int | Literal["adaptive"]:
        """Only a model that has learnt to rewrite its output is asked to."""
        return self.decoding.iterations if self.curriculum.objective == "refinement" else 1

    @property
    def decoding_options(self) -> dict[str, object]:
        """Those that are in use, for names."""
        options = {"iterations": self.iterations, "average": self.decoding.average}
        return {key: value for key, value in options.items() if value != 1}

    @property
    def pretraining_batches(self) -> int:
        return self.pretrain.steps if self.pretrain and self.pretrain.method != "none" else 0

    @property
    def distils(self) -> bool:
        """Whether the teacher has to write the student's targets."""
        return self.training.distillation and (self.data == "demo" or not self.data.distilled)

    @property
    def needs_teacher(self) -> bool:
        return self.distils or self.decoding.npd > 1 or self.curriculum.start_from_teacher

    @property
    def trains_teacher(self) -> bool:
        return self.needs_teacher and not self.teacher.path

    def spelt_out(self) -> dict[str, Any]:
        """Every value, defaults included, as a file would hold it."""
        values = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        return values | {"curriculum": self.curriculum.effective()}


def with_teacher_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Give the teacher the student's `model` and `training`: the default where there is a range."""
    teacher = values.get("teacher", {})
    if not isinstance(teacher, dict):
        return values
    for section, settings in (("model", Model()), ("training", Training())):
        student, own = values.get(section, {}), teacher.get(section, {})
        if isinstance(student, dict) and isinstance(own, dict):
            shared = (key for key in student if key not in STUDENTS_OWN)
            fixed = {key: student[key] for key in shared if not isinstance(student[key], dict)}
            teacher = teacher | {section: settings.model_dump(by_alias=True) | fixed | own}
    return values | {"teacher": teacher}
