"""A model folder: all that translating needs, and nothing that ties it to one place."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock, Timeout

from trainers.caching import cached_property
from trainers.config.yaml import write_yaml
from trainers.data.vocabulary import VOCABULARY_FILE, Vocabulary
from trainers.decoding.hugging_face import HuggingFaceTeacher
from trainers.decoding.methods import NAT, Beam, Method
from trainers.decoding.repeats import mergeable_tokens
from trainers.decoding.replay import replay_single_sentences
from trainers.decoding.text import TextTranslator
from trainers.decoding.translator import Translator
from trainers.errors import InputError
from trainers.files import digest_of, name_of, require_unused, write_json
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.pipeline import upgrade
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import Graph
from trainers.pipeline.model_files import (
    BEGUN,
    CURVE,
    DESCRIPTION,
    HUGGING_FACE,
    LOCK,
    RECIPE,
    RESULT,
    STUDENT,
    TEACHER,
    Description,
    ModelFiles,
)
from trainers.progress import Point
from trainers.training.runtime import default_device, uses_graphs


@contextmanager
def claimed(folder: Path, store: str | None, recipe_version: int) -> Iterator[None]:
    """Hold a folder that is free, or has a model, against any other `train`."""
    if not (folder / DESCRIPTION).exists():
        require_unused(folder, store)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another `train` is writing {folder}. Choose another --out.") from None
    with lock:
        if not (folder / DESCRIPTION).exists():
            write_json(folder / BEGUN, recipe_version)
        elif not (folder / BEGUN).exists():
            write_json(folder / BEGUN, upgrade.recipe_version(folder) or recipe_version)
        yield


def require_own(folder: Path, graph: Graph, dataset: str) -> None:
    own = (name_of(identity, dataset) for identity in upgrade.identities(graph))
    if (folder / DESCRIPTION).exists() and Description.read(folder).identity not in own:
        raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")


def write_folder(
    folder: Path, graph: Graph, workspace: Workspace, result: dict[str, Any], curve: list[Point]
) -> None:
    recipe, dataset = graph.as_written, workspace.dataset
    files = {
        VOCABULARY_FILE: dataset.folder / VOCABULARY_FILE,
        STUDENT: graph.final_weights.file(workspace),
    }
    if recipe.needs_teacher and dataset.hugging_face:
        files |= {f"{HUGGING_FACE}/{path.name}": path for path in dataset.hugging_face}
    elif recipe.needs_teacher:
        files[TEACHER] = graph.teacher.file(workspace)
    folder.mkdir(parents=True, exist_ok=True)
    description = Description(
        identity=name_of(graph.identity, dataset.key),
        length_ratio=graph.student.length_ratio(workspace),
        max_length=dataset.max_length,
        bleu_tokenizer=dataset.bleu_tokenizer,
        teacher=graph.teacher.config(workspace) if TEACHER in files else None,
        checksums={name: digest_of(path) for name, path in files.items()},
        doubled=dataset.doubled,
    )
    write_json(folder / DESCRIPTION, description.model_dump(by_alias=True))
    write_yaml(folder / RECIPE, recipe.pinned(dataset.digests))
    for name, path in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, folder / name)
    with (folder / CURVE).open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(key for point in curve for key in point)))
        table.writeheader()
        table.writerows(curve)
    write_json(folder / RESULT, result)


class ModelFolder(ModelFiles):
    def __init__(
        self, folder: Path, trust_plugins: bool = False, threads: int | None = None
    ) -> None:
        super().__init__(folder)
        self.recipe = recipe = self.read_recipe(trust_plugins).effective()
        self.rewrites, self.beam = recipe.has_effect("decoding.iterations"), recipe.teacher.beam
        self.guesses_length = recipe.curriculum.chosen_objective().guesses_length()
        if threads:
            torch.set_num_threads(threads)

    def usual(self, iterations: int | Literal["adaptive"] | None = None) -> NAT:
        return self.recipe.nat_decoding(iterations)

    def translator(self, method: Method, batch_size: int | None = None) -> TextTranslator:
        """Load the weights that `method` needs: the teacher's for a beam, and both for NPD."""
        if isinstance(method, Beam):
            (teacher := self._teacher).batch_size = batch_size
            return teacher
        rescorer = self._teacher if isinstance(method, NAT) and method.candidates > 1 else None
        return Translator(self._student, *self._text_settings, rescorer, batch_size, self.mergeable)

    @cached_property
    def mergeable(self) -> frozenset[int]:
        return mergeable_tokens(self.vocabulary.pieces(), self.description.doubled)

    @cached_property
    def _student(self) -> Transformer:
        return self._load(STUDENT, self.recipe.student_model)

    @cached_property
    def _teacher(self) -> Translator | HuggingFaceTeacher:
        if self.has_hugging_face_teacher:
            folder, prompt = self.checked_hugging_face_teacher(), self.recipe.teacher.prompt
            data = self.data()
            settings = self.vocabulary, self.description.max_length, default_device()
            return HuggingFaceTeacher(folder, prompt, (data.source, data.target), *settings)
        if not self.description.teacher:
            raise InputError(
                f"{self.folder} was trained without a teacher, which --teacher, --nbest and NPD "
                "need. Use --npd 1 alone."
            )
        return Translator(self._load(TEACHER, self.description.teacher), *self._text_settings)

    @property
    def _text_settings(self) -> tuple[Vocabulary, float, int]:
        return self.vocabulary, self.description.length_ratio, self.description.max_length

    def _load(self, name: str, config: ModelConfig) -> Transformer:
        try:
            model = load_transformer(self.checked_weights(name, config), config, default_device())
        except (KeyError, RuntimeError, TypeError):
            raise self.damaged(name) from None
        if uses_graphs(model.device):
            replay_single_sentences(model)
        return model
