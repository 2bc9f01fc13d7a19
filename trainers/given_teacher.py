"""The teacher that `teacher.path` names, checked against the recipe."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainers.config.recipe import NOT_OURS, OTHER_SIZE, Recipe
from trainers.data.demo import DEMO
from trainers.data.settings import Data
from trainers.data.text import GivenFiles
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import digest_of
from trainers.saved.model_files import ModelFiles
from trainers.teachers import HUGGING_FACE, WEIGHTS, OwnTeacher
from trainers.teachers.hugging_face_files import HuggingFaceFiles, is_hugging_face


@dataclass(frozen=True)
class OwnFiles:
    """Those of the teacher in a model folder."""

    teacher: OwnTeacher
    vocabulary: Path

    @property
    def digest(self) -> str:
        return digest_of(self.teacher.weights)

    def copy_into(self, folder: Path) -> dict[str, Any]:
        shutil.copyfile(self.teacher.weights, folder / WEIGHTS)
        return {"teacher": self.teacher.config.model_dump(by_alias=True)}


def given_teacher(recipes: Sequence[Recipe]) -> GivenFiles | None:
    """Check the teacher against every recipe that will use it. They share their files."""
    first = recipes[0]
    path, prompt = first.teacher.path, first.teacher.prompt
    data = DEMO if first.data == "demo" else first.data
    warm_started = [recipe.model for recipe in recipes if recipe.copies_teacher]
    if path and is_hugging_face(path):
        if warm_started:
            raise InputError(f"{NOT_OURS}. Set it to false.")
        return HuggingFaceFiles.find(path, prompt, (data.source, data.target))
    if prompt:
        raise InputError("teacher.prompt is for a Hugging Face model. Name one, or remove it.")
    if not path:
        return None
    files = _open_teacher(path, data)
    for config in warm_started:
        mismatch = config.mismatch(files.teacher.config)
        if mismatch:
            raise InputError(f"in {path}, teacher.model.{mismatch}. {OTHER_SIZE}.")
    return files


def _open_teacher(folder: Path, data: Data) -> OwnFiles:
    """A teacher uses none of its folder's plugins, so they are not run."""
    files = ModelFiles(folder)
    if not (teacher := files.teacher()):
        raise InputError(f"{folder} was trained without a teacher. Give another folder.")
    if not isinstance(teacher, OwnTeacher):
        raise InputError(f"{folder} has a Hugging Face teacher. Give {folder / HUGGING_FACE}.")
    theirs = files.data()
    if (theirs.source, theirs.target) != (data.source, data.target):
        raise InputError(
            f"{folder} translates {theirs.source} into {theirs.target}, and not "
            f"{data.source} into {data.target}. Give another folder."
        )
    if data.vocab and Vocabulary(data.vocab).model != files.vocabulary.model:
        raise InputError(f"{folder} has another vocabulary than data.vocab. Remove data.vocab.")
    return OwnFiles(teacher, folder / VOCABULARY_FILE)
