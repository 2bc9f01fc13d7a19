"""Existing models that a recipe uses, checked for compatibility with it.

`start_from` names a model folder to fine-tune from, and `teacher.path` a ready-made teacher.
"""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainers.caching import cached_property
from trainers.config.file import RecipeFile, value_at, with_value
from trainers.config.recipe import HUGGING_FACE_TEACHER_MESSAGE, TEACHER_LAYERS_MESSAGE, Recipe
from trainers.config.registry import SCHEDULE_KEYS
from trainers.data.languages import language_code
from trainers.data.settings import START_FILE, DataConfig
from trainers.data.sources.base import VectorDescription
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256
from trainers.model.config import LAYER_KINDS, ModelConfig
from trainers.model_files import IMAGE_ENCODER_DIR, STUDENT_FILE, ModelFiles
from trainers.teachers import HUGGING_FACE_FOLDER, TEACHER_WEIGHTS_FILE, NativeTeacher
from trainers.teachers.hugging_face_files import HuggingFaceFiles, is_hugging_face

PHASE_KEYS = {*SCHEDULE_KEYS} - {"total_steps", "nat_steps"}
"""The curriculum's keys that shape the phases before the fully non-autoregressive one."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartFiles:
    """The files of the `start_from` model that are copied into a prepared dataset."""

    weights: dict[str, Path]
    """The weights file of the "student", and of the "teacher" if any recipe trains one."""
    vocabulary: Path
    source: VectorDescription | None
    """The model's input features, such as an image's; None if it reads text."""
    encoder: dict[str, str]
    """The SHA-256 of each file of the model's image encoder."""

    @property
    def digest(self) -> str:
        return content_hash(self._digests)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {role: file_sha256(path) for role, path in self.weights.items()}

    def copy_into(self, folder: Path) -> dict[str, Any]:
        """Copy the weights into a dataset's folder, and return the entries for its description."""
        for role, path in self.weights.items():
            shutil.copyfile(path, folder / START_FILE.format(role))
        return {"starts": self._digests}


def inherit_start_settings(file: RecipeFile) -> None:
    """Fill in the recipe's unset model, objective and decoding settings from `start_from`'s recipe.

    That model has finished its curriculum, so unless the recipe sets the earlier (autoregressive
    and semi-autoregressive) phases, they get no steps.
    """
    folder = file.values.get("start_from")
    if not isinstance(folder, str):
        return
    files = ModelFiles(Path(folder))
    stored = files.values
    defaults = {section: stored.get(section) or {} for section in ("model", "decoding")}
    defaults["teacher.model"] = _teacher_model_settings(files)

    explicit_curriculum = file.values.get("curriculum")
    curriculum = {}
    if value_at(explicit_curriculum, "objective") in (None, stored["curriculum"].get("objective")):
        curriculum = {
            key: value for key, value in stored["curriculum"].items() if key not in SCHEDULE_KEYS
        }
    file.inherited = {
        key: value
        for key, value in curriculum.items()
        if value_at(explicit_curriculum, key) is None
    }
    if all(value_at(explicit_curriculum, key) is None for key in PHASE_KEYS):
        curriculum |= {"at_steps": 0, "sat_steps": 0}
    if curriculum:
        defaults["curriculum"] = curriculum

    for section, values in defaults.items():
        explicit = value_at(file.values, section) or {}
        if isinstance(explicit, dict):
            file.values = with_value(file.values, section, values | explicit)


def _teacher_model_settings(files: ModelFiles) -> dict[str, Any]:
    """Return the `teacher.model` settings that describe a model folder's teacher.

    The folder's recipe does not describe a teacher that came from `teacher.path`, so then they come
    from the config that is stored with the weights.
    """
    section: dict[str, Any] = value_at(files.values, "teacher.model") or {}
    config = files.description.teacher
    if config and config.architecture != ModelConfig.model_validate(section).architecture:
        return config.model_dump(by_alias=True, exclude_none=True)
    return section


def resolve_start_model(recipes: Sequence[Recipe]) -> StartFiles | None:
    """Return the files of `start_from`, if set, after checking that every recipe can use them.

    All the recipes must name the same data and models, as the trials of one search do.
    """
    first = recipes[0]
    folder = first.start_from
    if not folder:
        return None
    files = ModelFiles(folder)
    data = first.data_settings
    _check_languages(files, data)
    _check_vocabularies(files, first)

    student_config = ModelConfig.model_validate(files.values["model"])
    for recipe in recipes:
        _require_same_architecture(recipe.model, student_config, "model", folder)
    encoder = {
        Path(name).name: digest
        for name, digest in files.description.checksums.items()
        if name.startswith(IMAGE_ENCODER_DIR)
    }
    weights = {"student": files.verified_path(STUDENT_FILE)}
    start = StartFiles(weights, folder / VOCABULARY_FILE, files.description.source, encoder)

    need_teacher = [
        recipe for recipe in recipes if recipe.needs_teacher and not recipe.teacher.path
    ]
    # An exported recipe pins its study's digest, which covers the teacher if any trial needed it.
    digest_covers_teacher = data.digests.get("start", start.digest) != start.digest
    teacher = files.teacher() if need_teacher or digest_covers_teacher else None
    if not isinstance(teacher, NativeTeacher):
        if need_teacher:
            raise InputError(
                f"{folder} has no teacher of ours to go on from. Give teacher.path, or set "
                "training.distillation to false and decoding.npd to 1, in every range and baseline."
            )
        return start
    for recipe in need_teacher:
        _require_same_architecture(recipe.teacher.model, teacher.config, "teacher.model", folder)
    return replace(start, weights=weights | {"teacher": teacher.weights})


def _check_vocabularies(files: ModelFiles, recipe: Recipe) -> None:
    """Raise InputError if `data.vocab` or the external teacher's vocabulary is not the model's."""
    for path in recipe.given_vocabularies():
        if Vocabulary(path).model != files.vocabulary.model:
            raise InputError(
                f"{files.folder} has another vocabulary than {path}. Leave that one out."
            )


def _check_languages(files: ModelFiles, data: DataConfig) -> None:
    """Raise InputError if the model reads another modality or translates the opposite way.

    Any other language pair gets only a warning, since it may be meant as transfer learning.
    """
    trained = files.data()
    if trained.is_text != data.is_text:
        raise InputError(
            f"{files.folder} reads {trained.source}, and not {data.source}. Give another."
        )
    trained_pair = (trained.source, trained.target)
    pair = (data.source, data.target)
    if pair == trained_pair:
        return
    trained_codes = [language_code(language) for language in trained_pair]
    codes = [language_code(language) for language in pair]
    difference = (
        f"{files.folder} translates {trained.source} into {trained.target}, and not "
        f"{data.source} into {data.target}"
    )
    if pair[::-1] == trained_pair or (codes[::-1] == trained_codes and codes != trained_codes):
        raise InputError(f"{difference}. Swap data.source and data.target, or give another folder.")
    if codes != trained_codes:
        log.warning(f"{difference}. Its vocabulary is kept, and may suit the new text badly.")


def _require_same_architecture(
    config: ModelConfig, trained: ModelConfig, key: str, folder: Path
) -> None:
    """Raise InputError if the `trained` weights do not fit `config`, the recipe's section `key`."""
    mismatch = config.mismatch(trained)
    if mismatch:
        raise InputError(
            f"in {folder}, {key}.{mismatch}, so its weights do not fit. Leave the sizes and layers "
            f"of {key} out of the recipe, its ranges and its baselines."
        )


@dataclass(frozen=True)
class NativeTeacherFiles:
    """The weights and vocabulary of a teacher that this program trained, in a model folder."""

    teacher: NativeTeacher
    vocabulary: Path

    @property
    def digest(self) -> str:
        return file_sha256(self.teacher.weights)

    def copy_into(self, folder: Path) -> dict[str, Any]:
        """Copy the weights into a dataset's folder, and return the entries for its description."""
        shutil.copyfile(self.teacher.weights, folder / TEACHER_WEIGHTS_FILE)
        return {"teacher": self.teacher.config.model_dump(by_alias=True)}


def resolve_external_teacher(
    recipes: Sequence[Recipe],
) -> NativeTeacherFiles | HuggingFaceFiles | None:
    """Return the files of `teacher.path`, if set, after checking that every recipe can use them.

    All the recipes must name the same data and models, as the trials of one search do.
    """
    first = recipes[0]
    path = first.teacher.path
    prompt = first.teacher.prompt
    data = first.data_settings
    warm_started = [recipe.model for recipe in recipes if recipe.copies_teacher]
    if path and is_hugging_face(path):
        if warm_started:
            raise InputError(f"{HUGGING_FACE_TEACHER_MESSAGE}. Set it to false.")
        return HuggingFaceFiles.find(path, prompt, (data.source, data.target))
    if prompt:
        raise InputError("teacher.prompt is for a Hugging Face model. Name one, or remove it.")
    if not path:
        return None
    files = _open_teacher(path, data)
    if not all(config.can_start_from(files.teacher.config) for config in warm_started):
        layers = files.teacher.config.model_dump_json(include=set(LAYER_KINDS))
        raise InputError(f"the teacher in {path} has {layers}. {TEACHER_LAYERS_MESSAGE}.")
    return files


def _open_teacher(folder: Path, data: DataConfig) -> NativeTeacherFiles:
    """Return a model folder's teacher, after checking its languages and vocabulary against `data`.

    In a folder without one, an autoregressive student serves. A teacher uses none of its folder's
    plugins, so they are not run.
    """
    files = ModelFiles(folder)
    teacher = files.teacher() or files.autoregressive_student()
    if not teacher:
        raise InputError(
            f"{folder} was trained without a teacher, and its model is not autoregressive. Give "
            "another folder."
        )
    if not isinstance(teacher, NativeTeacher):
        raise InputError(
            f"{folder} has a Hugging Face teacher. Give {folder / HUGGING_FACE_FOLDER}."
        )
    trained = files.data()
    if (trained.source, trained.target) != (data.source, data.target):
        raise InputError(
            f"{folder} translates {trained.source} into {trained.target}, and not "
            f"{data.source} into {data.target}. Give another folder."
        )
    if data.vocab and Vocabulary(data.vocab).model != files.vocabulary.model:
        raise InputError(f"{folder} has another vocabulary than data.vocab. Remove data.vocab.")
    return NativeTeacherFiles(teacher, folder / VOCABULARY_FILE)
