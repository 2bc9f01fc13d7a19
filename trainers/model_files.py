"""What a model folder holds, checked before any of it is loaded. No torch."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from safetensors import SafetensorError, safe_open

from trainers.config.file import RecipeFile
from trainers.config.recipe import Recipe
from trainers.config.upgrade import upgrade_model_config, upgrade_values
from trainers.data.demo import DEMO
from trainers.data.settings import BleuTokenizer, DataConfig
from trainers.data.sources.base import VectorDescription
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import InputError
from trainers.files import file_sha256, read_json, read_versioned
from trainers.model.config import LEXICON_PREFIX, PROJECTION_PREFIX, ModelConfig
from trainers.plugins import require_trust
from trainers.teachers import (
    HUGGING_FACE_FOLDER,
    TEACHER_WEIGHTS_FILE,
    HuggingFaceTeacher,
    NativeTeacher,
    StoredTeacher,
)

MODEL_FOLDER_VERSION = 2
DESCRIPTION_FILE, RECIPE_FILE, RESULT_FILE = "model.json", "recipe.yaml", "result.json"
CURVE_FILE, CONVERTED_FILE = "curve.csv", "converted.json"
STUDENT_FILE, IMAGE_ENCODER_DIR = "student.safetensors", "image_encoder"
LOCK_FILE, RECIPE_VERSION_FILE = ".lock", ".recipe-version"
UNCOUNTED = LEXICON_PREFIX, PROJECTION_PREFIX


class ModelDescription(BaseModel):
    version: int = MODEL_FOLDER_VERSION
    identity: str
    length_ratio: Annotated[float, Field(gt=0, le=1024)]
    max_length: Annotated[int, Field(ge=2, le=1024)]
    bleu_tokenizer: BleuTokenizer  # some of sacreBLEU's others would download a model
    teacher: Annotated[ModelConfig | None, BeforeValidator(upgrade_model_config)]
    checksums: dict[str, str] = {}
    """The SHA-256 of the weights and the vocabulary. An older folder has none."""
    doubled: list[int] | None = None
    """The tokens that its training targets repeat, where that is known."""
    source: VectorDescription | None = None
    """None where it is text."""

    @classmethod
    def read(cls, folder: Path) -> "ModelDescription":
        try:
            return cls.model_validate(
                read_versioned(folder / DESCRIPTION_FILE, MODEL_FOLDER_VERSION)
            )
        except ValidationError:
            raise InputError(
                f"{folder / DESCRIPTION_FILE} is damaged. Copy the folder again."
            ) from None


class ModelFiles:
    def __init__(self, folder: Path) -> None:
        if (folder / CONVERTED_FILE).exists():
            raise InputError(f"{folder} is a converted model. Give the folder that `train` wrote.")
        if not all(
            (folder / name).is_file() for name in (DESCRIPTION_FILE, RESULT_FILE, VOCABULARY_FILE)
        ):
            raise InputError(
                f"{folder} is not a finished model folder. "
                "Make one with `curriculum-search train RECIPE --out DIR`."
            )
        self.folder, self.description = folder, ModelDescription.read(folder)
        self.bleu_tokenizer = self.description.bleu_tokenizer
        self._file = RecipeFile.read(folder / RECIPE_FILE)
        self.vocabulary = Vocabulary(self.verified_path(VOCABULARY_FILE))

    @property
    def values(self) -> dict[str, Any]:
        """Its recipe, read without running any plugin."""
        return upgrade_values(self._file.values)

    def data(self) -> DataConfig:
        section = self.values.get("data")
        return DEMO if section == "demo" else self._file.validate(DataConfig, section, ["data"])

    def teacher(self, prompt: str | None = None) -> StoredTeacher | None:
        if config := self.description.teacher:
            return NativeTeacher(self.verified_weights(TEACHER_WEIGHTS_FILE, config), config)
        names = (
            n for n in self.description.checksums if Path(n).parent == Path(HUGGING_FACE_FOLDER)
        )
        if paths := [*map(self.verified_path, names)]:
            return HuggingFaceTeacher(paths, prompt, (self.data().source, self.data().target))
        return None

    def read_recipe(self, trust_plugins: bool) -> Recipe:
        if self._file.values.get("plugins"):
            require_trust(self.folder, trust_plugins)
        return self._file.recipe()

    def verified_weights(self, name: str, config: ModelConfig) -> Path:
        """The file, if it has as many weights as a model of this size."""
        try:
            with safe_open(self.folder / name, "numpy") as file:
                learnt = (key for key in file.keys() if not key.startswith(UNCOUNTED))  # noqa: SIM118
                shapes = [file.get_slice(key).get_shape() for key in learnt]
        except (OSError, SafetensorError):
            shapes = []
        if sum(map(math.prod, shapes)) != config.num_parameters(len(self.vocabulary)):
            raise self.damaged(name)
        return self.verified_path(name)

    def verified_path(self, name: str) -> Path:
        recorded, path = self.description.checksums.get(name), self.folder / name
        if recorded and not (path.is_file() and file_sha256(path) == recorded):
            raise self.damaged(name)
        return self.folder / name

    def damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.folder / name} is missing, damaged, or not the model in {RECIPE_FILE}. "
            "Copy the folder again, or run the `train` that made it again."
        )


def recipe_version(folder: Path) -> int | None:
    """The format of the recipe that `train` began the folder with, if it has."""
    if (folder / RECIPE_VERSION_FILE).exists():
        return int(read_json(folder / RECIPE_VERSION_FILE))
    if (folder / DESCRIPTION_FILE).exists():
        return 1 if ModelDescription.read(folder).version == 1 else None
    return 1 if (folder / LOCK_FILE).exists() else None
