"""The public Ray Tune trainable: one recipe, for use in the caller's own `Tuner`.

A study does not use it. Its driver schedules shared work ahead of the trials that need it. Here
Tune does the scheduling, so trials coordinate through locks in the store instead.
"""

import json
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curriculum_search.space.corpus import check_text, read_text
from curriculum_search.space.sample import flattened
from curriculum_search.space.space import Space
from trainers.config.file import RecipeFile
from trainers.data.dataset import Dataset, prepare
from trainers.environment import has_gpu
from trainers.errors import InputError
from trainers.inputs import check_length_settings
from trainers.pipeline.artefact import with_dependencies
from trainers.pipeline.scores import search_metric_score
from trainers.progress import Progress
from trainers.store import Store, is_bucket, open_store

if TYPE_CHECKING:
    from trainers.pipeline.pipeline import Pipeline

FILE_KEYS = ("data", "start_from", "plugins", "pretrain.corpora", "teacher.path", "teacher.prompt")
"""A trial whose config sets one of these reads the user's files itself."""
LOCK_RETRY_SECONDS = 1


def trainable(
    recipe: str | os.PathLike[str],
    *,
    store: str | os.PathLike[str] = "store",
    data: str | os.PathLike[str] | None = None,
) -> Callable[[dict[str, Any]], None]:
    """Return a Ray Tune trainable that trains `recipe` with the values in its config.

    The config's keys are those of `--set`. Each validation reports `step` and `valid_bleu`. The
    corpus is read and encoded now, into `store`, through which the trials also share their teacher
    and their common first stages. `data` is the folder that the corpus's paths are relative to.
    """
    from ray import tune

    load_space = partial(Space.load, os.fspath(recipe), None if data is None else Path(data))
    space = load_space()
    if space.search.world_size > 1:
        raise InputError(
            f"{space.file.path}: a trainable has one process. Remove search.processes_per_trial, "
            "and set search.gpus_per_trial to at most 1."
        )
    # Tune runs each trial in a folder of its own.
    working_dir = Path.cwd()
    store_address = os.fspath(store) if is_bucket(os.fspath(store)) else str(Path(store).resolve())
    dataset_key = prepare(check_text(space), open_store(store_address)).key
    recipe_path = space.file.path
    recipe_values = space.file.values
    has_external_model = bool(space.typical.recipe.start_from or space.typical.recipe.teacher.path)

    def train_recipe(config: dict[str, Any]) -> None:
        overrides = _as_overrides(config)
        trial_store = open_store(store_address)
        if has_external_model or any(override.startswith(FILE_KEYS) for override in overrides):
            with chdir(working_dir):
                trial_space = load_space(overrides)
            dataset = prepare(read_text(trial_space), trial_store)
        else:
            file = RecipeFile(recipe_path, deepcopy(recipe_values))
            for override in overrides:
                file.override(override)
            trial_space = Space(file)
            dataset = Dataset(trial_store, dataset_key)
        _train_and_report(trial_space, dataset, trial_store)

    gpus = space.search.gpus_per_trial
    if gpus is None:
        gpus = 1 if has_gpu() else 0
    return tune.with_resources(train_recipe, {"cpu": space.search.cpus_per_trial, "gpu": gpus})


def _as_overrides(config: dict[str, Any]) -> list[str]:
    """Return a Tune config as `--set` assignments. Nested dicts stand for dotted keys."""
    # Some searchers suggest NumPy scalars.
    as_json = partial(json.dumps, ensure_ascii=False, default=lambda scalar: scalar.tolist())
    return [f"{key}={as_json(value)}" for key, value in flattened(config)]


def _train_and_report(space: Space, dataset: Dataset, store: Store) -> None:
    """Train the one recipe of `space`, reporting each validation and the final score to Tune."""
    import torch
    from ray import tune

    from trainers.pipeline.pipeline import Pipeline

    recipe = space.fixed_recipe()
    torch.set_num_threads(space.search.cpus_per_trial)
    last_reported_step = 0

    def report_validations(progress: Progress) -> None:
        nonlocal last_reported_step
        if progress.task != "student":
            return
        for point in progress.points:
            # The last step is reported below, with the recipe's own decoding.
            if "one_pass_bleu" in point and last_reported_step < point["step"] < progress.total:
                last_reported_step = int(point["step"])
                tune.report({"step": last_reported_step, "valid_bleu": point["one_pass_bleu"]})

    with store.lease() as lease:
        pipeline = Pipeline(
            recipe, dataset, store, report_validations, metric=space.metric, hold=lease.hold
        )
        check_length_settings([pipeline.graph.recipe], dataset)
        _train_shared_work_once(pipeline)
        scores = pipeline.score()
    steps = pipeline.graph.student.training_spec.steps
    tune.report(
        {"step": steps, "valid_bleu": scores["bleu"], "valid_score": search_metric_score(scores)}
    )


def _train_shared_work_once(pipeline: "Pipeline") -> None:
    """Build the teacher, the distilled corpus and then each stage, under a lock on its key.

    A trial that needs what another is building waits, and then loads it from the store.
    """
    workspace = pipeline.workspace
    store = workspace.store
    student = pipeline.graph.student
    for artefact in with_dependencies(pipeline.graph.prerequisites):
        with _locked(store, workspace.key(artefact)):
            pipeline.make(artefact)
    checkpoints = student.checkpoints(workspace)
    for step in student.training_spec.branch_points[:-1]:
        with _locked(store, checkpoints.key(step)):
            stored_steps = checkpoints.stored_steps(store.names)
            if max(stored_steps, default=0) < step and not store.has(checkpoints.model_key):
                pipeline.advance_student(step)


@contextmanager
def _locked(store: Store, key: str) -> Iterator[None]:
    """Hold an exclusive lock on `key`. Two simultaneous claims both fail, hence the jitter."""
    while True:
        with store.lease() as lease:
            if lease.claim(f"building/{key}"):
                yield
                return
        time.sleep(random.uniform(0, LOCK_RETRY_SECONDS))
