"""A recipe: everything that determines one trained model. docs/file-format.md has the keys."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import ValidationInfo, field_validator, model_validator

from trainers.config.curriculum import Curriculum
from trainers.config.effect import FINAL_K_KEY, has_effect
from trainers.config.registry import Registry
from trainers.config.sections import (
    MAX_K,
    Decoding,
    OddCandidates,
    Pretrain,
    TeacherSettings,
    Training,
)
from trainers.curriculum.schedule import N, Schedule, Targets
from trainers.data.demo import DEMO
from trainers.data.settings import DataConfig
from trainers.model.config import ModelConfig
from trainers.settings import (
    Settings,
)

FORMAT_VERSION = 2
TEACHER_SIZE_MESSAGE = (
    "curriculum.start_from_teacher needs a teacher of the student's size, with its model.rotary "
    "and model.qk_norm; make them equal. Only its decoder may be deeper"
)
HUGGING_FACE_TEACHER_MESSAGE = (
    "curriculum.start_from_teacher cannot take the weights of a Hugging Face model"
)
STUDENTS_OWN = ("seed", "length_predictor")
DEPTHS = ("encoder_layers", "decoder_layers")
TEXT_ONLY = ("pretrain", "teacher.path", "data.distilled", "data.vectors", "data.monolingual")

S = TypeVar("S", bound=Settings)


class Recipe(Settings):
    version: Literal[2] = 2
    data: DataConfig | Literal["demo"]
    start_from: Path | None = None
    pretrain: Pretrain | None = None
    model: ModelConfig = ModelConfig()
    training: Training = Training()
    teacher: TeacherSettings = TeacherSettings()
    curriculum: Curriculum = Curriculum()
    decoding: Decoding = Decoding()

    @model_validator(mode="before")
    @classmethod
    def _sections_follow_others(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = _with_length_predictor(values)
        # Even as defaults these two are validated, since that is how they get the registry.
        return _with_final_k({"curriculum": {}, "decoding": {}} | with_teacher_settings(values))

    @field_validator("decoding")
    @classmethod
    def _npd_suits_objective(cls, decoding: Decoding, info: ValidationInfo) -> Decoding:
        curriculum = info.data.get("curriculum")
        if curriculum and decoding.k == N and curriculum.chosen_objective().guesses_length():
            OddCandidates(npd=decoding.npd)
        return decoding

    @model_validator(mode="after")
    def _teacher_fits(self) -> Self:
        copied = self.copies_teacher and not self.teacher.path
        if copied and not self.model.can_start_from(self.teacher.model):
            raise ValueError(TEACHER_SIZE_MESSAGE)
        return self

    @model_validator(mode="after")
    def _annotations_suit_targets(self) -> Self:
        stages = self.schedule.stages if self.curriculum.stages else ()
        is_mixed = any(N in stage.ks and stage.task_mix.targets for stage in stages)
        if is_mixed and (objective := self.curriculum.chosen_objective()).annotator:
            raise ValueError(
                f"{objective.name} annotates the distilled corpus alone, so k = N cannot learn the "
                "original targets beside it; change that stage's targets"
            )
        return self

    @model_validator(mode="after")
    def _lexicon_has_words(self) -> Self:
        if self.pretrain and self.has_lexicon:
            self.pretrain.check_lexicon(self.data)
        return self

    @model_validator(mode="after")
    def _suits_source(self) -> Self:
        if self.is_text:
            return self
        if (objective := self.curriculum.chosen_objective()).annotator:
            raise ValueError(
                f"{objective.name} needs {objective.annotator.name} of each source token, and a "
                "source of vectors has no tokens; choose another curriculum.objective"
            )
        for key in filter(self._value, TEXT_ONLY):
            raise ValueError(f"{key} is only for a source that is text; remove it")
        return self

    @property
    def data_settings(self) -> DataConfig:
        """The `data` section, with `demo` replaced by the settings that it stands for."""
        return DEMO if self.data == "demo" else self.data

    @property
    def is_text(self) -> bool:
        """Whether the source is text, and not pictures or features."""
        return self.data_settings.is_text

    @property
    def registry(self) -> Registry:
        return self.curriculum.registry

    def has_effect(self, key: str) -> bool:
        return has_effect(key, self._value, self.registry)

    def _value(self, key: str) -> Any:
        value: Any = self
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        return value

    def effective(self) -> Self:
        """The recipe as it is trained and decoded: a setting with no effect has its default."""

        def reset(section: S, prefix: str) -> S:
            own = self.registry.decoding_settings if prefix == "decoding" else {}
            defaults = {
                name: info.default
                for name, info in (type(section).model_fields | own).items()
                if not self.has_effect(f"{prefix}.{info.alias or name}")
            }
            return section.model_copy(update=defaults)

        sections = {n: reset(getattr(self, n), n) for n in ("model", "training", "decoding")}
        teacher = {"training": reset(self.teacher.training, "teacher.training")}
        return self.model_copy(
            update=sections | {"teacher": self.teacher.model_copy(update=teacher)}
        )

    def with_seed(self, seed: int) -> Self:
        """The student on another seed, with the same teacher."""
        return self.model_copy(update={"training": self.training.model_copy(update={"seed": seed})})

    def sized(self, stretch: float) -> Self:
        """The recipe for a corpus with this `Registry.stretch`."""
        curriculum = self.curriculum.with_registry(replace(self.registry, length_ratio_p99=stretch))
        return self.model_copy(update={"curriculum": curriculum})

    def with_scaled_steps(self, scale: float) -> Self:
        """The curriculum and its warm-up in `scale` times the steps, with the same teacher.

        A flat rate keeps its warm-up if that ends before the cool-down. The short run's first
        steps are then the long one's.
        """
        training, curriculum = self.training, self.curriculum.scaled(scale)
        flat_steps = (1 - training.cooldown) * curriculum.schedule().steps
        if not training.flat_rate or training.warmup_steps > flat_steps:
            training = training.scaled(scale)
        return self.model_copy(update={"training": training, "curriculum": curriculum})

    @property
    def student_model(self) -> ModelConfig:
        """`model`, with any weights that the objective adds."""
        kind = self.curriculum.chosen_objective().model_kind
        zero_start = self.model.zero_start and self.has_effect("model.zero_start")
        return kind.model_validate(
            self.model.model_dump(by_alias=True) | {"zero_start": zero_start}
        )

    @property
    def targets(self) -> Targets:
        """Those of the student's own corpus, which is the distilled one if any stage learns it."""
        named = [stage.targets for stage in self.curriculum.stages or () if stage.steps] or [None]
        learnt = {targets or self._default_targets for targets in named}
        return "distilled" if "distilled" in learnt else "original"

    @property
    def _default_targets(self) -> Targets:
        return "distilled" if self.training.distillation else "original"

    @property
    def schedule(self) -> Schedule:
        return self.curriculum.schedule().relative_to_corpus(self.targets, self._default_targets)

    @property
    def candidates(self) -> int:
        return self.decoding.npd if self.decoding.k == N else 1

    @property
    def iterations(self) -> int | Literal["adaptive"]:
        return self.decoding.iterations if self.has_effect("decoding.iterations") else 1

    @property
    def pretraining_batches(self) -> int:
        return self.pretrain.steps if self.pretrain and self.has_effect("pretrain.steps") else 0

    @property
    def has_lexicon(self) -> bool:
        is_asked = self._value("pretrain.lexicon") == "universal"
        return is_asked and self.has_effect("pretrain.lexicon")

    @property
    def distils(self) -> bool:
        """Whether the teacher has to write the student's targets."""
        return self.targets == "distilled" and not self.data_settings.distilled

    @property
    def monolingual_source(self) -> str | None:
        """The source language, if the teacher also translates `data.monolingual`'s text in it."""
        key = "training.distil_monolingual"
        return self._value("data.source") if self._value(key) and self.has_effect(key) else None

    @property
    def copies_teacher(self) -> bool:
        """Whether the student starts from the teacher's weights. `start_from` takes their place."""
        return self.curriculum.start_from_teacher and not self.start_from

    @property
    def needs_teacher(self) -> bool:
        return self.distils or self.candidates > 1 or self.copies_teacher

    def resolved(self) -> dict[str, Any]:
        """Every value, defaults included, as a file would hold it."""
        values = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        plugins = [plugin.model_dump() for plugin in self.registry.plugins]
        values["curriculum"] = self.curriculum.resolved()
        return values | ({"plugins": plugins} if plugins else {})


def _with_length_predictor(values: dict[str, Any]) -> dict[str, Any]:
    """A picture's number of vectors says nothing of its caption's length."""
    data, model = values.get("data"), values.get("model", {})
    given = dict(data) if isinstance(data, dict | DataConfig) else {}
    if not (isinstance(model, dict) and (given.get("images") or given.get("features"))):
        return values
    return values | {"model": {"length_predictor": True} | model}


def _with_final_k(values: dict[str, Any]) -> dict[str, Any]:
    """A k that is not valid is left for `decoding` to refuse."""
    curriculum, decoding = values["curriculum"], values["decoding"]
    k = decoding.get("k") if isinstance(decoding, dict) else None
    if not isinstance(curriculum, dict):
        return values
    is_finite = type(k) is int and 1 <= k <= MAX_K
    return values | {"curriculum": curriculum | {FINAL_K_KEY: k if is_finite else N}}


def with_teacher_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Give the teacher the student's `model` and `training`: the default where there is a range."""
    teacher = values.get("teacher", {})
    if not isinstance(teacher, dict):
        return values
    for section, settings in (("model", ModelConfig()), ("training", Training())):
        student, own = values.get(section, {}), teacher.get(section, {})
        if isinstance(student, dict) and isinstance(own, dict):
            unshared = STUDENTS_OWN + DEPTHS if "layers" in own else STUDENTS_OWN
            shared = (key for key in student if key not in unshared)
            fixed = {key: student[key] for key in shared if not isinstance(student[key], dict)}
            teacher = teacher | {section: settings.model_dump(by_alias=True) | fixed | own}
    return values | {"teacher": teacher}
