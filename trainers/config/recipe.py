"""A recipe: everything that determines one trained model. docs/file-format.md has the keys.

The model is a "student", which usually learns the translations of an autoregressive "teacher". Its
k is the number of tokens decoded at once, and k = N, all of them, is non-autoregressive.
"""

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
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.model.config import ModelConfig
from trainers.settings import Settings

FORMAT_VERSION = 3
TEACHER_LAYERS_MESSAGE = (
    "curriculum.start_from_teacher needs a teacher with the student's model.rotary, model.qk_norm "
    "and model.portable; make them equal"
)
HUGGING_FACE_TEACHER_MESSAGE = (
    "curriculum.start_from_teacher cannot take the weights of a Hugging Face model"
)
STUDENT_ONLY_KEYS = ("seed", "length_predictor")
DEPTH_KEYS = ("encoder_layers", "decoder_layers")
TEXT_ONLY_KEYS = ("pretrain", "teacher.path", "data.distilled", "data.vectors", "data.monolingual")

SettingsT = TypeVar("SettingsT", bound=Settings)


class Recipe(Settings):
    """The validated configuration of one training run, from its data to its decoding."""

    version: Literal[3] = 3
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
    def _add_derived_defaults(cls, values: Any) -> Any:
        """Fill in the raw values that one section takes from another."""
        if not isinstance(values, dict):
            return values
        values = _with_vector_defaults(values)
        # Even as defaults these two are validated, since that is how they get the registry.
        values = {"curriculum": {}, "decoding": {}} | with_teacher_settings(values)
        return _with_final_k(values)

    @field_validator("decoding")
    @classmethod
    def _check_npd_is_odd(cls, decoding: Decoding, info: ValidationInfo) -> Decoding:
        """Require an odd number of candidates if they are lengths centred on a predicted one."""
        curriculum = info.data.get("curriculum")
        if curriculum and decoding.k == N and curriculum.chosen_objective().guesses_length():
            OddCandidates(npd=decoding.npd)
        return decoding

    @model_validator(mode="after")
    def _check_teacher_layers(self) -> Self:
        """Require a teacher with the student's kind of layers, if the student starts from it."""
        copies_new_teacher = self.copies_teacher and not self.teacher.path
        if copies_new_teacher and not self.model.can_start_from(self.teacher.model):
            raise ValueError(TEACHER_LAYERS_MESSAGE)
        return self

    @model_validator(mode="after")
    def _check_annotated_targets(self) -> Self:
        """Refuse a second set of targets at k = N if the objective annotates the corpus.

        Annotations, such as word alignments, are computed for the student's main corpus only.
        """
        stages = self.schedule.stages if self.curriculum.stages else ()
        if not any(N in stage.ks and stage.task_mix.targets for stage in stages):
            return self
        objective = self.curriculum.chosen_objective()
        if objective.annotator:
            raise ValueError(
                f"{objective.name} annotates the distilled corpus alone, so k = N cannot learn the "
                "original targets beside it; change that stage's targets"
            )
        return self

    @model_validator(mode="after")
    def _check_lexicon(self) -> Self:
        if self.pretrain and self.has_lexicon:
            self.pretrain.check_lexicon(self.data)
        return self

    @model_validator(mode="after")
    def _check_vector_source(self) -> Self:
        """Refuse the settings that need source tokens if the source is pictures or features."""
        if self.is_text:
            return self
        objective = self.curriculum.chosen_objective()
        if objective.annotator:
            raise ValueError(
                f"{objective.name} needs {objective.annotator.name} of each source token, and a "
                "source of vectors has no tokens; choose another curriculum.objective"
            )
        for key in TEXT_ONLY_KEYS:
            if self._lookup(key):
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
        """Return whether the dotted `key` affects training or decoding in this recipe."""
        return has_effect(key, self._lookup, self.registry)

    def _lookup(self, key: str) -> Any:
        """Return the value of a dotted key, or None."""
        value: Any = self
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
        return value

    def effective(self) -> Self:
        """Return a copy in which the settings that have no effect are reset to their defaults."""

        def reset_unused(section: SettingsT, prefix: str) -> SettingsT:
            extra_fields = self.registry.decoding_settings if prefix == "decoding" else {}
            defaults = {
                name: info.default
                for name, info in (type(section).model_fields | extra_fields).items()
                if not self.has_effect(f"{prefix}.{info.alias or name}")
            }
            return section.model_copy(update=defaults)

        names = "model", "training", "decoding"
        sections = {name: reset_unused(getattr(self, name), name) for name in names}
        teacher_training = reset_unused(self.teacher.training, "teacher.training")
        sections["teacher"] = self.teacher.model_copy(update={"training": teacher_training})
        return self.model_copy(update=sections)

    def with_seed(self, seed: int) -> Self:
        """Return a copy with another seed for the student, and the same teacher."""
        return self.model_copy(update={"training": self.training.model_copy(update={"seed": seed})})

    def sized(self, length_ratio_p99: float) -> Self:
        """Return a copy whose objective is sized for a corpus's target-to-source length ratio."""
        registry = replace(self.registry, length_ratio_p99=length_ratio_p99)
        return self.model_copy(update={"curriculum": self.curriculum.with_registry(registry)})

    def with_scaled_steps(self, scale: float) -> Self:
        """Return a copy with `scale` times the student's steps and warm-up, and the same teacher.

        A flat learning rate keeps its warm-up if that ends before the cool-down. The short run's
        first steps are then the same as the long one's.
        """
        training = self.training
        curriculum = self.curriculum.scaled(scale)
        flat_steps = (1 - training.cooldown) * curriculum.schedule().steps
        if not training.flat_rate or training.warmup_steps > flat_steps:
            training = training.scaled(scale)
        return self.model_copy(update={"training": training, "curriculum": curriculum})

    @property
    def student_model(self) -> ModelConfig:
        """The `model` section as the objective's config class, which may add weights."""
        config_class = self.curriculum.chosen_objective().model_kind
        zero_start = self.model.zero_start and self.has_effect("model.zero_start")
        return config_class.model_validate(
            self.model.model_dump(by_alias=True) | {"zero_start": zero_start}
        )

    @property
    def targets(self) -> Targets:
        """The targets of the student's main corpus: the distilled ones if any stage learns them."""
        stage_targets = [
            stage.targets for steps, stage in self.curriculum.custom_stages() if steps
        ] or [None]
        in_use = {targets or self._default_targets for targets in stage_targets}
        return "distilled" if "distilled" in in_use else "original"

    @property
    def _default_targets(self) -> Targets:
        """The targets of a stage that names none: the teacher's translations or the references."""
        return "distilled" if self.training.distillation else "original"

    @property
    def schedule(self) -> Schedule:
        """The schedule, in which a stage names its targets only if the main corpus has others."""
        return self.curriculum.schedule().relative_to_corpus(self.targets, self._default_targets)

    @property
    def candidates(self) -> int:
        """The number of hypotheses that the teacher rescores in noisy parallel decoding."""
        return self.decoding.npd if self.decoding.k == N else 1

    @property
    def beam(self) -> int:
        """The student's beam size: 1 unless it decodes one token at a time."""
        return self.decoding.beam if self.decoding.k == 1 else 1

    @property
    def iterations(self) -> int | Literal["adaptive"]:
        """The number of decoder passes: 1 unless the objective refines its output."""
        return self.decoding.iterations if self.has_effect("decoding.iterations") else 1

    @property
    def pretraining_batches(self) -> int:
        return self.pretrain.steps if self.pretrain and self.has_effect("pretrain.steps") else 0

    @property
    def has_lexicon(self) -> bool:
        """Whether pre-training uses the universal lexicon (Gu et al. 2018)."""
        is_universal = self._lookup("pretrain.lexicon") == "universal"
        return is_universal and self.has_effect("pretrain.lexicon")

    @property
    def distils(self) -> bool:
        """Whether the teacher has to translate the corpus to make the student's targets."""
        return self.targets == "distilled" and not self.data_settings.distilled

    @property
    def monolingual_source(self) -> str | None:
        """The source language, if the teacher also translates `data.monolingual`'s text in it."""
        key = "training.distil_monolingual"
        return self._lookup("data.source") if self._lookup(key) and self.has_effect(key) else None

    @property
    def copies_teacher(self) -> bool:
        """Whether the student starts from the teacher's weights. `start_from` takes their place."""
        return self.curriculum.start_from_teacher and not self.start_from

    @property
    def needs_teacher(self) -> bool:
        return self.distils or self.candidates > 1 or self.copies_teacher

    def given_vocabularies(self) -> list[Path]:
        """Return the vocabulary files in `teacher.path` and `start_from`, and `data.vocab`."""
        model_folders = filter(None, (self.teacher.path, self.start_from))
        paths = [path for folder in model_folders for path in folder.glob(VOCABULARY_FILE)]
        if self.data_settings.vocab:
            paths.append(self.data_settings.vocab)
        return paths

    def resolved(self) -> dict[str, Any]:
        """Return every value, defaults included, as a file would hold it."""
        values = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        plugins = [plugin.model_dump() for plugin in self.registry.plugins]
        values["curriculum"] = self.curriculum.resolved()
        return values | ({"plugins": plugins} if plugins else {})


def _with_vector_defaults(values: dict[str, Any]) -> dict[str, Any]:
    """Give `model` the defaults for a source of pictures or features.

    A picture's number of vectors says nothing of its caption's length, so that is predicted. Its
    vectors need absolute positions, which portable layers lack.
    """
    model = values.get("model", {})
    if not (isinstance(model, dict) and _has_vector_source(values)):
        return values
    return values | {"model": {"length_predictor": True, "portable": False} | model}


def _has_vector_source(values: dict[str, Any]) -> bool:
    data = values.get("data")
    data = dict(data) if isinstance(data, dict | DataConfig) else {}
    return bool(data.get("images") or data.get("features"))


def _with_final_k(values: dict[str, Any]) -> dict[str, Any]:
    """Copy `decoding.k` into `curriculum`. An invalid k is left for `decoding` to refuse."""
    if not isinstance(values["curriculum"], dict):
        return values
    k = values["decoding"].get("k") if isinstance(values["decoding"], dict) else None
    is_finite = type(k) is int and 1 <= k <= MAX_K
    return values | {"curriculum": values["curriculum"] | {FINAL_K_KEY: k if is_finite else N}}


def with_teacher_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Fill in the teacher's `model` and `training` sections from the student's.

    Where the student's value is a search range (a dictionary), the teacher takes the default.
    """
    teacher = values.get("teacher", {})
    if not isinstance(teacher, dict):
        return values
    default_model = ModelConfig(portable=not _has_vector_source(values))
    for section, defaults in (("model", default_model), ("training", Training())):
        student = values.get(section, {})
        overrides = teacher.get(section, {})
        if isinstance(student, dict) and isinstance(overrides, dict):
            unshared = STUDENT_ONLY_KEYS + (DEPTH_KEYS if "layers" in overrides else ())
            shared = {
                key: value
                for key, value in student.items()
                if key not in unshared and not isinstance(value, dict | list)
            }
            teacher = teacher | {section: defaults.model_dump(by_alias=True) | shared | overrides}
    return values | {"teacher": teacher}
