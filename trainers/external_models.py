"""The models that `start_from` and `teacher.path` name, checked against the recipes."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainers.caching import cached_property
from trainers.config.file import RecipeFile, value_at, with_value
from trainers.config.recipe import HUGGING_FACE_TEACHER_MESSAGE, TEACHER_SIZE_MESSAGE, Recipe
from trainers.config.registry import SCHEDULE_KEYS
from trainers.data.languages import language_code
from trainers.data.settings import START_FILE, DataConfig
from trainers.data.sources.base import VectorDescription
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256
from trainers.model.config import ModelConfig
from trainers.model_files import IMAGE_ENCODER_DIR, STUDENT_FILE, ModelFiles
from trainers.teachers import HUGGING_FACE_FOLDER, TEACHER_WEIGHTS_FILE, NativeTeacher
from trainers.teachers.hugging_face_files import HuggingFaceFiles, is_hugging_face

PHASE_KEYS = {*SCHEDULE_KEYS} - {"total_steps", "nat_steps"}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartFiles:
    weights: dict[str, Path]
    """Those of the student, and of the teacher if any recipe trains one."""
    vocabulary: Path
    source: VectorDescription | None
    encoder: dict[str, str]
    """The digests of its image encoder's files."""

    @property
    def digest(self) -> str:
        return content_hash(self._digests)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {role: file_sha256(path) for role, path in self.weights.items()}

    def copy_into(self, folder: Path) -> dict[str, Any]:
        for role, path in self.weights.items():
            shutil.copyfile(path, folder / START_FILE.format(role))
        return {"starts": self._digests}


def inherit_start_settings(file: RecipeFile) -> None:
    """Fill in what the file leaves out of the model, objective and decoding from the folder.

    The model has been through its curriculum, so it goes on at its final k unless told otherwise.
    """
    folder = file.values.get("start_from")
    if not isinstance(folder, str):
        return
    files = ModelFiles(Path(folder))
    stored, written = files.values, file.values.get("curriculum")
    inherited = {name: stored.get(name) or {} for name in ("model", "decoding")}
    inherited["teacher.model"] = _teacher_section(files)
    curriculum = {}
    if value_at(written, "objective") in (None, stored["curriculum"].get("objective")):
        curriculum = {k: v for k, v in stored["curriculum"].items() if k not in SCHEDULE_KEYS}
    file.inherited = {k: v for k, v in curriculum.items() if value_at(written, k) is None}
    if all(value_at(written, key) is None for key in PHASE_KEYS):
        curriculum |= {"at_steps": 0, "sat_steps": 0}
    if curriculum:
        inherited["curriculum"] = curriculum
    for section, values in inherited.items():
        given = value_at(file.values, section) or {}
        if isinstance(given, dict):
            file.values = with_value(file.values, section, values | given)


def _teacher_section(files: ModelFiles) -> dict[str, Any]:
    """The `teacher.model` of the folder's teacher. Its recipe does not describe one that came from
    `teacher.path`."""
    section: dict[str, Any] = value_at(files.values, "teacher.model") or {}
    config = files.description.teacher
    if config and config.architecture != ModelConfig.model_validate(section).architecture:
        return config.model_dump(by_alias=True, exclude_none=True)
    return section


def resolve_start_model(recipes: Sequence[Recipe]) -> StartFiles | None:
    """Check the folder against every recipe that will start from it. They share their files."""
    first = recipes[0]
    folder = first.start_from
    if not folder:
        return None
    files = ModelFiles(folder)
    data = first.data_settings
    _check_languages(files, data)
    vocabularies = [data.vocab] if data.vocab else []
    if first.teacher.path and (first.teacher.path / VOCABULARY_FILE).exists():
        vocabularies.append(first.teacher.path / VOCABULARY_FILE)
    for path in vocabularies:
        if Vocabulary(path).model != files.vocabulary.model:
            raise InputError(f"{folder} has another vocabulary than {path}. Leave that one out.")

    student_config = ModelConfig.model_validate(files.values["model"])
    for recipe in recipes:
        _require_fit(recipe.model, student_config, "model", folder)
    checksums = files.description.checksums
    encoder = {Path(n).name: d for n, d in checksums.items() if n.startswith(IMAGE_ENCODER_DIR)}
    weights = {"student": files.verified_path(STUDENT_FILE)}
    start = StartFiles(weights, folder / VOCABULARY_FILE, files.description.source, encoder)

    taught = [recipe for recipe in recipes if recipe.needs_teacher and not recipe.teacher.path]
    # An export has its study's digest, which covers the teacher if any trial there needed it.
    is_pinned_to_more = data.digests.get("start", start.digest) != start.digest
    teacher = files.teacher() if taught or is_pinned_to_more else None
    if not isinstance(teacher, NativeTeacher):
        if taught:
            raise InputError(
                f"{folder} has no teacher of ours to go on from. Give teacher.path, or set "
                "training.distillation to false and decoding.npd to 1, in every range and baseline."
            )
        return start
    for recipe in taught:
        _require_fit(recipe.teacher.model, teacher.config, "teacher.model", folder)
    return replace(start, weights=weights | {"teacher": teacher.weights})


def _check_languages(files: ModelFiles, data: DataConfig) -> None:
    """Refuse the opposite direction. Another pair may be meant, as transfer learning."""
    trained = files.data()
    if trained.is_text != data.is_text:
        raise InputError(
            f"{files.folder} reads {trained.source}, and not {data.source}. Give another."
        )
    trained_pair, pair = (trained.source, trained.target), (data.source, data.target)
    if pair == trained_pair:
        return
    trained_codes, codes = [*map(language_code, trained_pair)], [*map(language_code, pair)]
    difference = (
        f"{files.folder} translates {trained.source} into {trained.target}, and not "
        f"{data.source} into {data.target}"
    )
    if pair[::-1] == trained_pair or codes[::-1] == trained_codes != codes:
        raise InputError(f"{difference}. Swap data.source and data.target, or give another folder.")
    if codes != trained_codes:
        log.warning(f"{difference}. Its vocabulary is kept, and may suit the new text badly.")


def _require_fit(config: ModelConfig, trained: ModelConfig, key: str, folder: Path) -> None:
    mismatch = config.mismatch(trained)
    if mismatch:
        raise InputError(
            f"in {folder}, {key}.{mismatch}, so its weights do not fit. Leave the sizes and layers "
            f"of {key} out of the recipe, its ranges and its baselines."
        )


@dataclass(frozen=True)
class OwnFiles:
    """Those of the teacher in a model folder."""

    teacher: NativeTeacher
    vocabulary: Path

    @property
    def digest(self) -> str:
        return file_sha256(self.teacher.weights)

    def copy_into(self, folder: Path) -> dict[str, Any]:
        shutil.copyfile(self.teacher.weights, folder / TEACHER_WEIGHTS_FILE)
        return {"teacher": self.teacher.config.model_dump(by_alias=True)}


def resolve_external_teacher(recipes: Sequence[Recipe]) -> OwnFiles | HuggingFaceFiles | None:
    """Check the teacher against every recipe that will use it. They share their files."""
    first = recipes[0]
    path, prompt = first.teacher.path, first.teacher.prompt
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
    for config in warm_started:
        mismatch = config.mismatch(files.teacher.config)
        if mismatch:
            raise InputError(f"in {path}, teacher.model.{mismatch}. {TEACHER_SIZE_MESSAGE}.")
    return files


def _open_teacher(folder: Path, data: DataConfig) -> OwnFiles:
    """A teacher uses none of its folder's plugins, so they are not run."""
    files = ModelFiles(folder)
    if not (teacher := files.teacher()):
        raise InputError(f"{folder} was trained without a teacher. Give another folder.")
    if not isinstance(teacher, NativeTeacher):
        raise InputError(
            f"{folder} has a Hugging Face teacher. Give {folder / HUGGING_FACE_FOLDER}."
        )
    theirs = files.data()
    if (theirs.source, theirs.target) != (data.source, data.target):
        raise InputError(
            f"{folder} translates {theirs.source} into {theirs.target}, and not "
            f"{data.source} into {data.target}. Give another folder."
        )
    if data.vocab and Vocabulary(data.vocab).model != files.vocabulary.model:
        raise InputError(f"{folder} has another vocabulary than data.vocab. Remove data.vocab.")
    return OwnFiles(teacher, folder / VOCABULARY_FILE)
