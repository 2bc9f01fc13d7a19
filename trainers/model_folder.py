"""A model folder: all that translating needs, and nothing that ties it to one place."""

import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.decoding.translator import Beam, Groups, Method, Parallel, Translator
from trainers.errors import InputError
from trainers.files import read_versioned, require_unused, write_json
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.recipe import Model, Recipe
from trainers.recipe_file import RecipeFile, write_yaml
from trainers.training.artefacts import Artefacts
from trainers.training.checkpoints import WEIGHTS_FILE, model_key

MODEL_FOLDER_VERSION = 1
DESCRIPTION, RECIPE, RESULT = "model.json", "recipe.yaml", "result.json"
STUDENT, TEACHER = "student.safetensors", "teacher.safetensors"


def claim_folder(folder: Path, identity: str) -> None:
    """Make sure that the folder is free, or already meant for the model of this identity."""
    if (folder / DESCRIPTION).exists():
        if read_versioned(folder / DESCRIPTION, MODEL_FOLDER_VERSION)["identity"] != identity:
            raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")
    else:
        require_unused(folder)


def write_folder(folder: Path, identity: str, artefacts: Artefacts, result: dict[str, Any]) -> None:
    recipe, dataset, store = artefacts.recipe, artefacts.dataset, artefacts.store
    folder.mkdir(parents=True, exist_ok=True)
    description = {
        "version": MODEL_FOLDER_VERSION,
        "identity": identity,
        "length_ratio": artefacts.length_ratio,
        "max_length": dataset.max_length,
        "bleu_tokenizer": dataset.bleu_tokenizer,
    }
    write_json(folder / DESCRIPTION, description)
    write_yaml(folder / RECIPE, dataset.pinned(recipe))
    shutil.copyfile(dataset.folder / VOCABULARY_FILE, folder / VOCABULARY_FILE)
    shutil.copyfile(store.get(model_key(artefacts.student)) / WEIGHTS_FILE, folder / STUDENT)
    if recipe.needs_teacher:
        shutil.copyfile(store.get(model_key(artefacts.teacher)) / WEIGHTS_FILE, folder / TEACHER)
    write_json(folder / RESULT, result)


class ModelFolder:
    def __init__(self, folder: Path) -> None:
        if not all((folder / name).is_file() for name in (DESCRIPTION, RESULT, VOCABULARY_FILE)):
            raise InputError(
                f"{folder} is not a finished model folder. "
                "Make one with `curriculum-search train RECIPE --out DIR`."
            )
        self._folder = folder
        self._description = read_versioned(folder / DESCRIPTION, MODEL_FOLDER_VERSION)
        file = RecipeFile.read(folder / RECIPE)
        self.recipe = file.validate(Recipe, file.values)
        self.bleu_tokenizer: str = self._description["bleu_tokenizer"]

    def translator(self, method: Method) -> Translator:
        """With the weights that `method` needs: the teacher's for a beam, and both for NPD."""
        teacher = None
        if isinstance(method, Beam) or (isinstance(method, Parallel) and method.candidates > 1):
            if not self.recipe.needs_teacher:
                raise InputError(
                    f"{self._folder} was trained without a teacher, which --teacher and NPD need. "
                    "Use --npd 1."
                )
            teacher = self._load(TEACHER, self.recipe.teacher.model)
        model = (
            teacher
            if teacher and isinstance(method, Beam)
            else self._load(STUDENT, self.recipe.model)
        )
        vocabulary = Vocabulary(self._folder / VOCABULARY_FILE)
        ratio, max_length = self._description["length_ratio"], self._description["max_length"]
        return Translator(model, vocabulary, ratio, max_length, teacher)

    def method(self, npd: int | None, teacher: bool, k: int | None, dedup: bool | None) -> Method:
        """The way of decoding that these options ask for. What they leave open, the recipe says."""
        if teacher:
            return Beam(self.recipe.teacher.beam)
        if k is not None:
            return Groups(k)
        decoding = self.recipe.decoding
        return Parallel(npd or decoding.npd, decoding.dedup if dedup is None else dedup)

    def _load(self, name: str, size: Model) -> Transformer:
        try:
            return load_transformer(self._folder / name, size)
        except (OSError, SafetensorError, KeyError, RuntimeError):
            raise InputError(
                f"{self._folder / name} is missing, damaged, or not the model in {RECIPE}. "
                "Copy the folder again."
            ) from None
