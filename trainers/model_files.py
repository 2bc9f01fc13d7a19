"""The files of a model folder, which `train` writes, verified before they are loaded. No torch."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from trainers.caching import cached_property
from trainers.config.effect import FINAL_K_KEY, objective_name
from trainers.config.file import RecipeFile, value_at
from trainers.config.recipe import Recipe
from trainers.config.upgrade import upgrade_model_config, upgrade_values
from trainers.data.demo import DEMO
from trainers.data.languages import language_code
from trainers.data.settings import BleuTokenizer, DataConfig
from trainers.data.sources.base import VectorDescription
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.errors import Damaged, InputError
from trainers.files import file_sha256, read_json, read_versioned
from trainers.model.config import LEXICON_PREFIX, OUTPUT_SIZE_BUFFER, PROJECTION_PREFIX, ModelConfig
from trainers.objectives import DEFAULT_OBJECTIVE
from trainers.plugins import require_trust
from trainers.teachers import (
    HUGGING_FACE_FOLDER,
    TEACHER_WEIGHTS_FILE,
    HuggingFaceTeacher,
    NativeTeacher,
    StoredTeacher,
)
from trainers.text.profile import PROFILE_FILE, CorpusProfile

MODEL_FOLDER_VERSION = 3
DESCRIPTION_FILE = "model.json"
RECIPE_FILE = "recipe.yaml"
RESULT_FILE = "result.json"
CURVE_FILE = "curve.csv"
CONVERTED_FILE = "converted.json"
STUDENT_FILE = "student.safetensors"
IMAGE_ENCODER_DIR = "image_encoder"
LOCK_FILE = ".lock"
RECIPE_VERSION_FILE = ".recipe-version"
UNCOUNTED_PREFIXES = (LEXICON_PREFIX, PROJECTION_PREFIX, OUTPUT_SIZE_BUFFER)
"""The prefixes of the tensors that `ModelConfig.num_parameters` leaves out."""


class ModelDescription(BaseModel):
    """The content of model.json."""

    version: int = MODEL_FOLDER_VERSION
    identity: str
    """A hash of the recipe and the dataset that the model was trained from."""
    length_ratio: Annotated[float, Field(gt=0, le=1024)]
    max_length: Annotated[int, Field(ge=2, le=1024)]
    bleu_tokenizer: BleuTokenizer  # some of sacreBLEU's others would download a model
    teacher: Annotated[ModelConfig | None, BeforeValidator(upgrade_model_config)]
    checksums: dict[str, str] = {}
    """The SHA-256 of the weights, vocabulary and corpus profile. An older folder has none."""
    doubled: list[int] | None = None
    """The ids of the tokens that occur twice in a row in the training targets, if known."""
    source: VectorDescription | None = None
    """The model's input features, such as an image's; None if it reads text."""

    @classmethod
    def read(cls, folder: Path) -> "ModelDescription":
        path = folder / DESCRIPTION_FILE
        try:
            return cls.model_validate(read_versioned(path, MODEL_FOLDER_VERSION))
        except ValidationError:
            raise InputError(f"{path} is damaged. Copy the folder again.") from None


class ModelFiles:
    """An opened model folder: its description, recipe and vocabulary, and paths to its weights."""

    def __init__(self, folder: Path) -> None:
        if (folder / CONVERTED_FILE).exists():
            raise InputError(f"{folder} is a converted model. Give the folder that `train` wrote.")
        required = (DESCRIPTION_FILE, RESULT_FILE, VOCABULARY_FILE)
        if not all((folder / name).is_file() for name in required):
            raise InputError(
                f"{folder} is not a finished model folder. "
                "Make one with `curriculum-search train RECIPE --out DIR`."
            )
        self.folder = folder
        self.description = ModelDescription.read(folder)
        self.bleu_tokenizer = self.description.bleu_tokenizer
        self._recipe_file = RecipeFile.read(folder / RECIPE_FILE)
        self.vocabulary = Vocabulary(self.verified_path(VOCABULARY_FILE))

    @property
    def values(self) -> dict[str, Any]:
        """The recipe as a plain dict in the current format, read without running any plugin."""
        return upgrade_values(self._recipe_file.values)

    def data(self) -> DataConfig:
        """Return the data settings of the model's recipe."""
        section = self.values.get("data")
        return (
            DEMO if section == "demo" else self._recipe_file.validate(DataConfig, section, ["data"])
        )

    @cached_property
    def profile(self) -> CorpusProfile:
        """The statistics of the training text, as far as the folder has them."""
        return read_profile(
            self.folder, self.description.checksums, self.data(), self.bleu_tokenizer
        )

    def teacher(self, prompt: str | None = None) -> StoredTeacher | None:
        """Return the verified files of the folder's native or Hugging Face teacher, if any."""
        config = self.description.teacher
        if config:
            return NativeTeacher(self.verified_weights(TEACHER_WEIGHTS_FILE, config), config)
        paths = [
            self.verified_path(name)
            for name in self.description.checksums
            if Path(name).parent == Path(HUGGING_FACE_FOLDER)
        ]
        if paths:
            return HuggingFaceTeacher(paths, prompt, (self.data().source, self.data().target))
        return None

    def autoregressive_student(self) -> NativeTeacher | None:
        """Return the folder's student as a teacher, if it decodes at k = 1 with no extra head."""
        lookup = partial(value_at, self.values)
        if lookup(FINAL_K_KEY) != 1 or objective_name(lookup) != DEFAULT_OBJECTIVE.name:
            return None
        config = ModelConfig.model_validate(lookup("model"))
        return NativeTeacher(self.verified_weights(STUDENT_FILE, config), config)

    def read_recipe(self, trust_plugins: bool) -> Recipe:
        """Return the validated recipe. This runs its plugins, so any must be trusted."""
        if self._recipe_file.values.get("plugins"):
            require_trust(self.folder, trust_plugins)
        return self._recipe_file.recipe()

    def verified_weights(self, name: str, config: ModelConfig) -> Path:
        """Return the path of a weights file, after checking its parameter count and checksum."""
        try:
            with safe_open(self.folder / name, "numpy") as file:
                keys = file.keys()
                shapes = [
                    file.get_slice(key).get_shape()
                    for key in keys
                    if not key.startswith(UNCOUNTED_PREFIXES)
                ]
        except (OSError, SafetensorError):
            shapes = []
        if sum(map(math.prod, shapes)) != config.num_parameters(len(self.vocabulary)):
            raise self.damage_error(name)
        return self.verified_path(name)

    def verified_path(self, name: str) -> Path:
        """Return the path of a file in the folder, after checking any checksum recorded for it."""
        path = self.folder / name
        checksum = self.description.checksums.get(name)
        if checksum and not (path.is_file() and file_sha256(path) == checksum):
            raise self.damage_error(name)
        return path

    def damage_error(self, name: str) -> InputError:
        return InputError(
            f"{self.folder / name} is missing, damaged, or not the model in {RECIPE_FILE}. "
            "Copy the folder again, or run the `train` that made it again."
        )


def read_profile(
    folder: Path, checksums: Mapping[str, str], data: DataConfig, bleu_tokenizer: str
) -> CorpusProfile:
    """Return a folder's verified corpus profile. An older folder has none, and gets the default."""
    if PROFILE_FILE not in checksums:
        return CorpusProfile(language_code(data.source), is_tokenised=bleu_tokenizer == "none")
    path = folder / PROFILE_FILE
    if not path.is_file() or file_sha256(path) != checksums[PROFILE_FILE]:
        raise Damaged(path, "Copy the folder again.")
    return TypeAdapter(CorpusProfile).validate_python(read_json(path))


def recipe_version(folder: Path) -> int | None:
    """Return the format version of the recipe with which `train` first wrote to the folder.

    Older releases left no marker, so version 1 is inferred from their files. None means unknown.
    """
    if (folder / RECIPE_VERSION_FILE).exists():
        return int(read_json(folder / RECIPE_VERSION_FILE))
    if (folder / DESCRIPTION_FILE).exists():
        return 1 if ModelDescription.read(folder).version == 1 else None
    return 1 if (folder / LOCK_FILE).exists() else None
