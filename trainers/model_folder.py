"""A model folder: all that translating needs, and nothing that ties it to one place."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.decoding.translator import Beam, Groups, Method, Parallel, Translator
from trainers.errors import InputError
from trainers.files import require_unused, write_json
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.model_files import (
    DESCRIPTION,
    RECIPE,
    RESULT,
    STUDENT,
    TEACHER,
    Description,
    ModelFiles,
)
from trainers.recipe import Model
from trainers.recipe_file import write_yaml
from trainers.training.artefacts import Artefacts
from trainers.training.checkpoints import WEIGHTS_FILE


def claim_folder(folder: Path, identity: str) -> None:
    """Make sure that the folder is free, or already meant for the model of this identity."""
    if not (folder / DESCRIPTION).exists():
        require_unused(folder)
    elif Description.read(folder).identity != identity:
        raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")


def write_folder(folder: Path, identity: str, artefacts: Artefacts, result: dict[str, Any]) -> None:
    recipe, dataset, store = artefacts.recipe, artefacts.dataset, artefacts.store
    folder.mkdir(parents=True, exist_ok=True)
    description = Description(
        identity=identity,
        length_ratio=artefacts.length_ratio,
        max_length=dataset.max_length,
        bleu_tokenizer=dataset.bleu_tokenizer,
        teacher=artefacts.teacher_size if recipe.needs_teacher else None,
    )
    write_json(folder / DESCRIPTION, description.model_dump(by_alias=True))
    write_yaml(folder / RECIPE, dataset.pinned(recipe))
    shutil.copyfile(dataset.folder / VOCABULARY_FILE, folder / VOCABULARY_FILE)
    shutil.copyfile(store.get(artefacts.final_key) / WEIGHTS_FILE, folder / STUDENT)
    if recipe.needs_teacher:
        shutil.copyfile(artefacts.teacher_weights, folder / TEACHER)
    write_json(folder / RESULT, result)


class ModelFolder(ModelFiles):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._loaded: dict[str, Transformer] = {}

    def translator(self, method: Method) -> Translator:
        """With the weights that `method` needs: the teacher's for a beam, and both for NPD."""
        teacher = None
        if isinstance(method, Beam) or (isinstance(method, Parallel) and method.candidates > 1):
            if not self.teacher_size:
                raise InputError(
                    f"{self.folder} was trained without a teacher, which --teacher and NPD need. "
                    "Use --npd 1."
                )
            teacher = self._load(TEACHER, self.teacher_size)
        model = (
            teacher
            if teacher and isinstance(method, Beam)
            else self._load(STUDENT, self.recipe.model)
        )
        ratio, max_length = self.description.length_ratio, self.description.max_length
        return Translator(model, self.vocabulary, ratio, max_length, teacher)

    def method(
        self,
        npd: int | None,
        teacher: bool,
        k: int | str | None,
        dedup: bool | None,
        iterations: int | str | None,
    ) -> Method:
        """The way of decoding that these options ask for. What they leave open, the recipe says."""
        if npd is not None and npd not in range(1, 100, 2):
            raise InputError(f"--npd counts 2B + 1 lengths, so it is odd, from 1 to 99. Not {npd}.")
        group = _number("--k", k, 1024, "N")
        passes = _number("--iterations", iterations, 100, "adaptive")
        if sum([teacher, bool(group), (npd, iterations) != (None, None) or k == "N"]) > 1:
            raise InputError(
                "--teacher, --k and --npd/--iterations are different ways of decoding. Give one."
            )
        if (
            iterations is not None
            and passes != 1
            and self.recipe.curriculum.objective != "refinement"
        ):
            raise InputError(
                f"--iterations needs a model that has learnt to rewrite its output, and "
                f"{self.folder} has not. Train one with curriculum.objective: refinement."
            )
        if teacher:
            return Beam(self.recipe.teacher.beam)
        if group:
            return Groups(group)
        usual = Parallel.of(self.recipe)
        return replace(
            usual,
            candidates=npd or usual.candidates,
            dedup=usual.dedup if dedup is None else dedup,
            iterations=usual.iterations if iterations is None else passes or "adaptive",
        )

    def _load(self, name: str, size: Model) -> Transformer:
        if name not in self._loaded:
            try:
                self._loaded[name] = load_transformer(self.checked_weights(name, size), size)
            except (KeyError, RuntimeError):
                raise self.damaged(name) from None
        return self._loaded[name]


def _number(option: str, value: int | str | None, most: int, word: str) -> int | None:
    """None for no value, and for the word that may stand in a number's place."""
    if value in (None, word):
        return None
    if not (str(value).isdecimal() and 1 <= int(str(value)) <= most):
        raise InputError(f"{option} is '{value}'. Give a whole number from 1 to {most}, or {word}.")
    return int(str(value))
