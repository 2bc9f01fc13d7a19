"""A model folder: all that translating needs, and nothing that ties it to one place."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainers.config.yaml import write_yaml
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.decoding.npd import NAT
from trainers.decoding.translator import Beam, Method, Translator
from trainers.errors import InputError
from trainers.files import digest_of, name_of, require_unused, write_json
from trainers.model.config import ModelConfig
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import Graph
from trainers.pipeline.model_files import (
    CURVE,
    DESCRIPTION,
    RECIPE,
    RESULT,
    STUDENT,
    TEACHER,
    Description,
    ModelFiles,
)
from trainers.progress import Point
from trainers.training.runtime import default_device

LOCK = ".lock"


@contextmanager
def claimed(folder: Path, graph: Graph, dataset: str, store: str | None) -> Iterator[None]:
    """Hold a folder that is free, or already meant for this model, against any other `train`."""
    _require_free(folder, graph, dataset, store)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another `train` is writing {folder}. Choose another --out.") from None
    with lock:
        _require_free(folder, graph, dataset, store)  # the last holder may have just ended
        yield


def _require_free(folder: Path, graph: Graph, dataset: str, store: str | None) -> None:
    own = (name_of(identity, dataset) for identity in (graph.identity, graph.format_1_identity))
    if not (folder / DESCRIPTION).exists():
        require_unused(folder, store)
    elif Description.read(folder).identity not in own:
        raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")


def write_folder(
    folder: Path, graph: Graph, workspace: Workspace, result: dict[str, Any], curve: list[Point]
) -> None:
    recipe, dataset = graph.as_written, workspace.dataset
    files = {
        VOCABULARY_FILE: dataset.folder / VOCABULARY_FILE,
        STUDENT: graph.final_weights.file(workspace),
        **({TEACHER: graph.teacher.file(workspace)} if recipe.needs_teacher else {}),
    }
    folder.mkdir(parents=True, exist_ok=True)
    description = Description(
        identity=name_of(graph.identity, dataset.key),
        length_ratio=graph.student.length_ratio(workspace),
        max_length=dataset.max_length,
        bleu_tokenizer=dataset.bleu_tokenizer,
        teacher=graph.teacher.config(workspace) if recipe.needs_teacher else None,
        checksums={name: digest_of(path) for name, path in files.items()},
    )
    write_json(folder / DESCRIPTION, description.model_dump(by_alias=True))
    write_yaml(folder / RECIPE, recipe.pinned(dataset.digests))
    for name, path in files.items():
        shutil.copyfile(path, folder / name)
    with (folder / CURVE).open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(key for point in curve for key in point)))
        table.writeheader()
        table.writerows(curve)
    write_json(folder / RESULT, result)


class ModelFolder(ModelFiles):
    def __init__(self, folder: Path, trust_plugins: bool = False) -> None:
        super().__init__(folder)
        self.recipe = self.read_recipe(trust_plugins).effective()
        self._loaded: dict[str, Transformer] = {}

    def translator(self, method: Method) -> Translator:
        """Load the weights that `method` needs: the teacher's for a beam, and both for NPD."""
        teacher = None
        if isinstance(method, Beam) or (isinstance(method, NAT) and method.candidates > 1):
            if not self.description.teacher:
                raise InputError(
                    f"{self.folder} was trained without a teacher, which --teacher and NPD need. "
                    "Use --npd 1."
                )
            teacher = self._load(TEACHER, self.description.teacher)
        model = (
            teacher
            if teacher and isinstance(method, Beam)
            else self._load(STUDENT, self.recipe.model)
        )
        ratio, max_length = self.description.length_ratio, self.description.max_length
        return Translator(model, self.vocabulary, ratio, max_length, teacher)

    def _load(self, name: str, config: ModelConfig) -> Transformer:
        if name not in self._loaded:
            try:
                weights = self.checked_weights(name, config)
                self._loaded[name] = load_transformer(weights, config, default_device())
            except (KeyError, RuntimeError):
                raise self.damaged(name) from None
        return self._loaded[name]
