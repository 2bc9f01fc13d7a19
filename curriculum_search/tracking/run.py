"""One run in MLflow, a trial's or `train`'s. Each call logs only what the run lacks, so it can be
repeated, and fills in what an earlier one missed."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.entities import Run as StoredRun

from curriculum_search.tracking import backend as view
from curriculum_search.tracking.backend import (
    DeletedExperiment,
    artefact_root,
    ready_database,
    shared_uri,
)
from trainers.curriculum.schedule import N, Schedule
from trainers.data.demo import DEMO
from trainers.data.settings import Data
from trainers.progress import Point

# Without it, MLflow's UI may open an experiment as one of prompts and traces.
FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


class Experiment:
    def __init__(self, default_name: str, home: Path) -> None:
        """Connects. `home` is the folder of the database, unless MLflow is shared."""
        self.client = MlflowClient(shared_uri() or ready_database(home))
        self.name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default_name
        if not (found := self.client.get_experiment_by_name(self.name)):
            root = None if shared_uri() else artefact_root(home)
            self.id = self.client.create_experiment(self.name, root, FOR_TRAINING)
        elif found.lifecycle_stage == "deleted":
            raise DeletedExperiment(self.name, found.experiment_id)
        else:
            self.id = found.experiment_id
        if not (shared_uri() or (found and view.TAG in found.tags)):
            self.client.set_experiment_tag(self.id, view.TAG, view.VIEW)

    def new_run(
        self, name: str, tags: dict[str, str], schedule: Schedule, start: int | None = None
    ) -> StoredRun:
        note = (
            "The metric `k` is the most tokens that the model was being trained to write at once. "
            f"**k = {_drawn_n(schedule)} stands for N**, the whole sentence."
        )
        return self.client.create_run(self.id, start, tags | {"mlflow.note.content": note}, name)


class Run:
    def __init__(self, experiment: Experiment, stored: StoredRun) -> None:
        self._client, self.id = experiment.client, stored.info.run_id
        self._params, self._scores = set(stored.data.params), dict(stored.data.metrics)
        self._step: float | None = None if "loss" in stored.data.metrics else 0

    def log_params(self, params: Mapping[str, object]) -> None:
        if new := [Param(k, str(v)) for k, v in params.items() if k not in self._params]:
            self._client.log_batch(self.id, params=new)
            self._params.update(params)

    def log_dataset(self, data: Data | Literal["demo"], key: str) -> None:
        """`key` is that of the prepared corpus. MLflow ignores it a second time."""
        own = DEMO if data == "demo" else data
        files = own.model_dump(mode="json", include={"train"})["train"]
        name = "demo" if data == "demo" else f"{own.source}-{own.target}"
        source = json.dumps({"uri": files if isinstance(files, str) else json.dumps(files)})
        dataset = Dataset(name, key.rpartition("/")[2][:32], "local", source)
        use = InputTag("mlflow.data.context", "training")
        self._client.log_inputs(self.id, [DatasetInput(dataset, [use])])

    def log_metrics(
        self, schedule: Schedule, curve: Iterable[Point], scores: Mapping[str, float | None]
    ) -> None:
        """The scores go at the schedule's last step."""
        if self._step is None:
            self._step = max(loss.step for loss in self._client.get_metric_history(self.id, "loss"))
        points = [
            p | {"k": _k_at(schedule, int(p["step"]))} for p in curve if p["step"] > self._step
        ]
        new = {k: v for k, v in scores.items() if v is not None and v != self._scores.get(k)}
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, int(point["step"]))
            for point in (*points, {"step": schedule.steps, **new})
            for key, value in point.items()
            if key != "step"
        ]
        if metrics:
            self._client.log_batch(self.id, metrics)
        self._scores |= new
        self._step = points[-1]["step"] if points else self._step


def _k_at(schedule: Schedule, step: int) -> float:
    """The largest k trained just before `step`."""
    k = schedule.at(step - 1).ks[-1]
    return _drawn_n(schedule) if k == N else k


def _drawn_n(schedule: Schedule) -> int:
    """N has no number, so it is drawn above the rest."""
    return 2 * max([16, *(k for stage in schedule.stages for k in stage.ks if k != N)])
