"""The files that a recipe names, read and checked: its corpora, and any teacher that it brings."""

from pathlib import Path

from trainers.config.recipe import Recipe
from trainers.data.settings import Data
from trainers.data.text import DEMO, TeacherFiles, Text, blaming
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.pipeline.model_files import TEACHER, ModelFiles


def read_text(recipe: Recipe) -> Text:
    with blaming("teacher.path"):
        folder, data = recipe.teacher.path, DEMO if recipe.data == "demo" else recipe.data
        teacher = _open_teacher(folder, data) if folder else None
    return Text(recipe.data, teacher, recipe.pretrain.corpora if recipe.pretrain else ())


def _open_teacher(folder: Path, data: Data) -> TeacherFiles:
    """A teacher uses none of its folder's plugins, so they are not run."""
    files = ModelFiles(folder)
    if not (config := files.description.teacher):
        raise InputError(f"{folder} was trained without a teacher. Give another folder.")
    weights, theirs = files.checked_weights(TEACHER, config), files.data()
    if (theirs.source, theirs.target) != (data.source, data.target):
        raise InputError(
            f"{folder} translates {theirs.source} into {theirs.target}, and not "
            f"{data.source} into {data.target}. Give another folder."
        )
    if data.vocab and Vocabulary(data.vocab).model != files.vocabulary.model:
        raise InputError(f"{folder} has another vocabulary than data.vocab. Remove data.vocab.")
    return TeacherFiles(weights, folder / VOCABULARY_FILE, config.model_dump(by_alias=True))
