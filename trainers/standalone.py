"""Training one recipe without Ray, and writing its model folder."""

import csv
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainers.config.file import pinned_values
from trainers.config.recipe import Recipe
from trainers.config.yaml import write_yaml
from trainers.data.dataset import Dataset, prepare
from trainers.data.languages import language_code
from trainers.data.text import LoadedText
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.errors import InputError
from trainers.files import content_hash, file_sha256, read_json, require_unused_folder, write_json
from trainers.inputs import check_length_settings
from trainers.metrics import Metric
from trainers.model_files import (
    CURVE_FILE,
    DESCRIPTION_FILE,
    IMAGE_ENCODER_DIR,
    LOCK_FILE,
    RECIPE_FILE,
    RECIPE_VERSION_FILE,
    RESULT_FILE,
    STUDENT_FILE,
    ModelDescription,
    ModelFiles,
    recipe_version,
)
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.graph import ArtefactGraph
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import search_metric_score
from trainers.progress import CurvePoint, ProgressCallback
from trainers.store import Store
from trainers.text.profile import PROFILE_FILE
from trainers.training.checkpoints import STATE_FILE
from trainers.training.distributed import ProcessGroup


def train_standalone(
    recipe: Recipe,
    metric: type[Metric],
    text: LoadedText | Dataset,
    out: Path,
    store: Store,
    on_progress: ProgressCallback,
    group: ProcessGroup,
) -> dict[str, Any] | None:
    """Train and score a recipe in this process group, and write its model folder to `out`.

    Return the content of result.json on rank 0, and None on the other ranks. The lease protects the
    run's entries in the store from the `clean` command.
    """
    with store.lease() as lease:
        if group.is_main and isinstance(text, LoadedText):
            prepare(text, store, on_progress)
        group.barrier()
        dataset = Dataset(store, text.key)
        pipeline = Pipeline(
            recipe, dataset, store, on_progress, group, metric=metric, hold=lease.hold
        )
        graph = pipeline.graph
        _require_same_model(out, graph, dataset.key)
        if group.is_main:
            check_length_settings([graph.recipe], dataset)
        pipeline.make(*graph.prerequisites, graph.scores)
        if not group.is_main:
            return None
        scores = pipeline.record(graph.scores)
        teacher_scores = pipeline.record(graph.teacher_scores) if recipe.needs_teacher else {}
        state = read_json(pipeline.folder(graph.student) / STATE_FILE)
        curve = pipeline.curve()
    result = {
        "valid_bleu": scores["bleu"],
        "valid_chrf": scores["chrf"],
        "metric": metric.name,
        "valid_score": search_metric_score(scores),
        "signature": scores["signature"],
        "teacher_bleu": teacher_scores.get("bleu"),
        "steps": state["step"],
        "unfit_pairs": sum(point.get("unfit_pairs", 0) for point in state["curve"]),
        "runtime": state["runtime"],
    }
    write_folder(out, graph, pipeline.workspace, result, curve)
    return result


def checked_graph(
    recipe: Recipe, metric: type[Metric], dataset: Dataset, out: Path
) -> ArtefactGraph:
    """Return a recipe's graph, to train elsewhere. Raise what `train_standalone` would refuse."""
    graph = ArtefactGraph(recipe.sized(dataset.length_ratio_p99), metric)
    _require_same_model(out, graph, dataset.key)
    check_length_settings([graph.recipe], dataset)
    return graph


def finished_result(folder: Path, metric: type[Metric]) -> dict[str, Any] | None:
    """Return a model folder's result, if the folder is complete, intact and scored by `metric`."""
    try:
        files = ModelFiles(folder)
        for name in files.description.checksums:
            files.verified_path(name)
        result = dict(read_json(folder / RESULT_FILE))
    except InputError:
        return None
    return result if result.get("metric") == metric.name else None


def move_model_files(source: Path, folder: Path) -> None:
    """Move a finished model's files from `source` into `folder`, on the same file system.

    As in `write_folder`, model.json claims the folder first, and result.json marks it as finished.
    """
    names = {path.relative_to(source) for path in source.rglob("*") if path.is_file()}
    first = Path(DESCRIPTION_FILE)
    last = Path(RESULT_FILE)
    for name in (first, *(names - {first, last}), last):
        (folder / name).parent.mkdir(exist_ok=True)
        (source / name).replace(folder / name)
    shutil.rmtree(source)


@contextmanager
def lock_model_folder(folder: Path, store: str | None, version: int) -> Iterator[None]:
    """Lock an output folder against any other `train`. It must be unused or hold a model.

    `version`, the format version of the recipe, is recorded unless the folder's model already has
    one.
    """
    if not (folder / DESCRIPTION_FILE).exists():
        require_unused_folder(folder, store)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another `train` is writing {folder}. Choose another --out.") from None
    with lock:
        if not (folder / DESCRIPTION_FILE).exists():
            write_json(folder / RECIPE_VERSION_FILE, version)
        elif not (folder / RECIPE_VERSION_FILE).exists():
            write_json(folder / RECIPE_VERSION_FILE, recipe_version(folder) or version)
        yield


def _require_same_model(folder: Path, graph: ArtefactGraph, dataset_key: str) -> None:
    """Raise InputError if the folder holds the model of another recipe or dataset."""
    if not (folder / DESCRIPTION_FILE).exists():
        return
    # The first releases also hashed decoding settings that have no effect.
    fingerprints = (graph.fingerprint, graph.fingerprint_with_decoding(graph.original_recipe))
    accepted = {content_hash(fingerprint, dataset_key) for fingerprint in fingerprints}
    if ModelDescription.read(folder).identity not in accepted:
        raise InputError(f"{folder} holds the model of another recipe. Choose another --out.")


def write_folder(
    folder: Path,
    graph: ArtefactGraph,
    workspace: Workspace,
    result: dict[str, Any],
    curve: list[CurvePoint],
) -> None:
    """Copy a trained recipe's models from the store into a self-contained model folder.

    `graph` describes the recipe's artefacts, and `workspace` holds their dataset and store.
    result.json is written last, and marks the folder as finished.
    """
    recipe = graph.original_recipe
    dataset = workspace.dataset
    files = {
        VOCABULARY_FILE: dataset.folder / VOCABULARY_FILE,
        STUDENT_FILE: graph.final_weights.file(workspace),
    }
    teacher = graph.teacher.as_teacher(workspace) if recipe.needs_teacher else None
    if teacher:
        files |= teacher.files
    if dataset.vectors:
        for name in dataset.vectors.encoder_files:
            files[f"{IMAGE_ENCODER_DIR}/{name}"] = dataset.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    checksums = {name: file_sha256(path) for name, path in files.items()}
    if dataset.source.is_text:
        # A dataset from an earlier release does not know its language.
        language = language_code(recipe.data_settings.source)
        write_json(folder / PROFILE_FILE, asdict(dataset.profile) | {"language": language})
        checksums[PROFILE_FILE] = file_sha256(folder / PROFILE_FILE)
    description = ModelDescription(
        identity=content_hash(graph.fingerprint, dataset.key),
        length_ratio=graph.student.length_ratio(workspace),
        max_length=dataset.max_length,
        bleu_tokenizer=dataset.bleu_tokenizer,
        teacher=teacher.config if teacher else None,
        checksums=checksums,
        doubled=dataset.repeatable_tokens,
        source=dataset.vectors,
    )
    write_json(folder / DESCRIPTION_FILE, description.model_dump(by_alias=True))
    write_yaml(folder / RECIPE_FILE, pinned_values(recipe, dataset.digests))
    for name, path in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, folder / name)
    columns = list(dict.fromkeys(key for point in curve for key in point))
    with (folder / CURVE_FILE).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(curve)
    write_json(folder / RESULT_FILE, result)
