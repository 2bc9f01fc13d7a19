"""Writing a model folder."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainers.config.yaml import write_yaml
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.errors import InputError
from trainers.files import digest_of, name_of, require_unused, write_json
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import Graph
from trainers.progress import Point
from trainers.saved import upgrade
from trainers.saved.model_files import (
    BEGUN,
    CURVE,
    DESCRIPTION,
    IMAGE_ENCODER,
    LOCK,
    RECIPE,
    RESULT,
    STUDENT,
    ModelDescription,
)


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
    if (folder / DESCRIPTION).exists() and ModelDescription.read(folder).identity not in own:
        raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")


def write_folder(
    folder: Path, graph: Graph, workspace: Workspace, result: dict[str, Any], curve: list[Point]
) -> None:
    recipe, dataset = graph.as_written, workspace.dataset
    files = {
        VOCABULARY_FILE: dataset.folder / VOCABULARY_FILE,
        STUDENT: graph.final_weights.file(workspace),
    }
    teacher = graph.teacher.as_teacher(workspace) if recipe.needs_teacher else None
    if teacher:
        files |= teacher.files
    for name in dataset.vectors.encoder_files if dataset.vectors else ():
        files[f"{IMAGE_ENCODER}/{name}"] = dataset.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    description = ModelDescription(
        identity=name_of(graph.identity, dataset.key),
        length_ratio=graph.student.length_ratio(workspace),
        max_length=dataset.max_length,
        bleu_tokenizer=dataset.bleu_tokenizer,
        teacher=teacher.config if teacher else None,
        checksums={name: digest_of(path) for name, path in files.items()},
        doubled=dataset.doubled,
        source=dataset.vectors,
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
