"""The model folder that `start_from` names, checked against the recipe."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainers.caching import cached_property
from trainers.config.file import RecipeFile, value_at, with_value
from trainers.config.recipe import Recipe
from trainers.config.registry import SCHEDULE_KEYS
from trainers.data.demo import DEMO
from trainers.data.settings import START_FILE
from trainers.data.sources.description import VectorDescription
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import digest_of, name_of
from trainers.model.config import ModelConfig
from trainers.saved.model_files import IMAGE_ENCODER, STUDENT, ModelFiles
from trainers.teachers import OwnTeacher

PHASE_KEYS = {*SCHEDULE_KEYS} - {"total_steps", "nat_steps"}


@dataclass(frozen=True)
class StartFiles:
    weights: dict[str, Path]
    """Those of the student, and of the teacher if the recipe trains one."""
    vocabulary: Path
    source: VectorDescription | None
    encoder: dict[str, str]
    """The digests of its image encoder's files."""

    @property
    def digest(self) -> str:
        return name_of(self._digests)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {role: digest_of(path) for role, path in self.weights.items()}

    def copy_into(self, folder: Path) -> dict[str, Any]:
        for role, path in self.weights.items():
            shutil.copyfile(path, folder / START_FILE.format(role))
        return {"starts": self._digests}


def fill_from_start(file: RecipeFile) -> None:
    """What the file leaves out of the model, its objective and its decoding is the folder's.

    The model has been through its curriculum, so it goes on at its final k unless told otherwise.
    """
    if not isinstance(place := file.values.get("start_from"), str):
        return
    theirs, written = ModelFiles(Path(place)).values, file.values.get("curriculum")
    taken = {name: theirs.get(name) or {} for name in ("model", "decoding")}
    taken["teacher.model"] = value_at(theirs, "teacher.model") or {}
    curriculum = {k: v for k, v in theirs["curriculum"].items() if k not in SCHEDULE_KEYS}
    if value_at(written, "objective") in (None, curriculum.get("objective")):
        taken["curriculum"] = curriculum
    if not any(value_at(written, key) is not None for key in PHASE_KEYS):
        taken["curriculum"] = taken.get("curriculum", {}) | {"at_steps": 0, "sat_steps": 0}
    for section, values in taken.items():
        if isinstance(own := value_at(file.values, section) or {}, dict):
            file.values = with_value(file.values, section, values | own)


def given_start(recipe: Recipe) -> StartFiles | None:
    if not (folder := recipe.start_from):
        return None
    files, data = ModelFiles(folder), DEMO if recipe.data == "demo" else recipe.data
    source, checksums = files.description.source, files.description.checksums
    if bool(source) != bool(data.originals):
        raise InputError(
            f"{folder} reads {files.data().source}, and not {data.source}. Give another."
        )
    others = [data.vocab] if data.vocab else []
    if recipe.teacher.path and (recipe.teacher.path / VOCABULARY_FILE).exists():
        others.append(recipe.teacher.path / VOCABULARY_FILE)
    for other in (path for path in others if Vocabulary(path).model != files.vocabulary.model):
        raise InputError(f"{folder} has another vocabulary than {other}. Leave that one out.")
    _require_fit(recipe.model, ModelConfig.model_validate(files.values["model"]), "model", folder)
    weights = {"student": files.unchanged(STUDENT)}
    if recipe.needs_teacher and not recipe.teacher.path:
        if not isinstance(teacher := files.teacher(), OwnTeacher):
            raise InputError(
                f"{folder} has no teacher of ours to go on from. Give teacher.path, or set "
                "training.distillation to false and decoding.npd to 1."
            )
        _require_fit(recipe.teacher.model, teacher.config, "teacher.model", folder)
        weights["teacher"] = teacher.weights
    encoder = {Path(n).name: own for n, own in checksums.items() if n.startswith(IMAGE_ENCODER)}
    return StartFiles(weights, folder / VOCABULARY_FILE, source, encoder)


def _require_fit(own: ModelConfig, theirs: ModelConfig, key: str, folder: Path) -> None:
    if not own.can_start_from(theirs):
        size = ", ".join(f"{name} {value}" for name, value in theirs.shape.items())
        raise InputError(f"in {folder}, {key} has {size}. Leave the recipe's own sizes out.")
