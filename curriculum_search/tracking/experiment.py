"""An MLflow experiment whose runs are reconciled with `RunSpec`s.

Every method writes only what MLflow lacks, so it can be repeated, and it completes an earlier call
that was cut short. Import this module after `import_mlflow`.
"""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, ViewType

from curriculum_search.tracking import backend
from curriculum_search.tracking.runs import AWAITS_ARTEFACTS, RunKey, RunSpec
from trainers.data.demo import DEMO

RUN_STATUS = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "failed": "FAILED",
    "pruned": "KILLED",
    "stopped": "KILLED",
}
# Without this tag, MLflow's UI may open the experiment as one of prompts and traces.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
MAX_RUNS = 50_000
"""The most runs that MLflow returns from one search."""


@dataclass
class Experiment:
    """A connection to one MLflow experiment, with a cache of its runs by identifying tag."""

    client: MlflowClient
    id: str
    name: str
    runs: dict[RunKey, Run] = field(default_factory=dict)
    """The runs to reconcile, as last read from MLflow."""
    _last_steps: dict[RunKey, float] = field(default_factory=dict)
    """The step up to which each run's curve is known to be logged."""

    @classmethod
    def connect(cls, default_name: str, database_dir: Path) -> Self:
        """Open or create the experiment, in the shared MLflow or else in a local database."""
        shared_uri = backend.shared_tracking_uri()
        client = MlflowClient(shared_uri or backend.prepare_database(database_dir))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or default_name
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            artefact_root = None if shared_uri else backend.artefact_root(database_dir)
            experiment_id = client.create_experiment(name, artefact_root, EXPERIMENT_TAGS)
            experiment = client.get_experiment(experiment_id)
        if experiment.lifecycle_stage == "deleted":
            raise backend.DeletedExperiment(name, experiment.experiment_id)
        if not shared_uri and backend.VIEW_TAG not in experiment.tags:
            client.set_experiment_tag(experiment.experiment_id, backend.VIEW_TAG, backend.VIEW)
        return cls(client, experiment.experiment_id, name)

    def all_runs(self) -> list[Run]:
        """Read every run of the experiment, including deleted ones."""
        return list(self.client.search_runs([self.id], "", ViewType.ALL, MAX_RUNS))

    def has_tag(self, key: RunKey, tag: str) -> bool:
        """Return whether a run exists, is not deleted, and has this tag."""
        return self._is_active(key) and tag in self.runs[key].data.tags

    def is_current(self, key: RunKey, state: str, seconds: float | None = None) -> bool:
        """Return whether a run was deleted, or is synced in this state and with this duration."""
        if not self._is_active(key):
            return key in self.runs
        run = self.runs[key]
        if (run.data.tags.get("state"), run.info.status) != (state, RUN_STATUS[state]):
            return False
        return state == "running" or _end_time(run, seconds) in (None, run.info.end_time)

    def sync(self, spec: RunSpec) -> None:
        """Create or update a run. A run that the user has deleted is left alone."""
        if spec.key not in self.runs:
            self.runs[spec.key] = self._create_run(spec)
        if not self._is_active(spec.key):
            return
        run = self.runs[spec.key]
        run_id = run.info.run_id
        if "state" not in run.data.tags:
            self.client.log_inputs(run_id, [_dataset_input(spec)])
        self._log_new_values(run, spec)
        if run.info.run_name == spec.outdated_name != spec.name:
            self.client.update_run(run_id, name=spec.name)
        # The state and the status are written last, since they mark the run as current.
        for tag, value in (spec.managed_tags | {"state": spec.state}).items():
            if value and value != run.data.tags.get(tag):
                self.client.set_tag(run_id, tag, value)
            elif not value and tag in run.data.tags:
                self.client.delete_tag(run_id, tag)
        if not self.is_current(spec.key, spec.state, spec.seconds):
            self._set_status(run, spec)
        self.runs[spec.key] = self.client.get_run(run_id)

    def upload(self, key: RunKey, artefacts: Mapping[str, str]) -> None:
        """Log text files, by name, to a run."""
        run_id = self.runs[key].info.run_id
        for name, text in artefacts.items():
            self.client.log_text(run_id, text, name)
        if self.has_tag(key, AWAITS_ARTEFACTS):
            self.client.delete_tag(run_id, AWAITS_ARTEFACTS)
            self.runs[key] = self.client.get_run(run_id)

    def _is_active(self, key: RunKey) -> bool:
        """Return whether a run exists and the user has not deleted it."""
        return key in self.runs and self.runs[key].info.lifecycle_stage != "deleted"

    def _create_run(self, spec: RunSpec) -> Run:
        """Create a run with its initial tags, backdated by the time that it has already used."""
        tags = spec.initial_tags | dict([spec.key]) | {"mlflow.note.content": spec.description}
        if spec.parent and self._is_active(spec.parent):
            tags["mlflow.parentRunId"] = self.runs[spec.parent].info.run_id
        start_ms = int(1000 * (time.time() - (spec.seconds or 0)))
        return self.client.create_run(self.id, start_ms, tags, spec.name)

    def _log_new_values(self, run: Run, spec: RunSpec) -> None:
        """Log the parameters, curve points and scores that the run lacks."""
        if spec.key not in self._last_steps:
            losses = self.client.get_metric_history(run.info.run_id, "loss")
            self._last_steps[spec.key] = max((loss.step for loss in losses), default=0)
        points = [point for point in spec.curve if point["step"] > self._last_steps[spec.key]]
        now_ms = int(1000 * time.time())
        metrics = [
            Metric(name, value, now_ms, int(point["step"]))
            for point in points
            for name, value in (point | spec.schedule_metrics(int(point["step"]))).items()
            if name != "step"
        ]
        metrics += [
            Metric(name, score, now_ms, spec.schedule.steps)
            for name, score in spec.scores.items()
            if score is not None and score != run.data.metrics.get(name)
        ]
        params = [
            Param(name, str(value))
            for name, value in spec.params.items()
            if name not in run.data.params
        ]
        self.client.log_batch(run.info.run_id, metrics, params)
        if points:
            self._last_steps[spec.key] = points[-1]["step"]

    def _set_status(self, run: Run, spec: RunSpec) -> None:
        """Set a run's MLflow status, and its end time unless it is still running."""
        if spec.state == "running":
            self.client.update_run(run.info.run_id, "RUNNING")
        else:
            end_time = _end_time(run, spec.seconds)
            self.client.set_terminated(run.info.run_id, RUN_STATUS[spec.state], end_time)


def _end_time(run: Run, seconds: float | None) -> int | None:
    """Return the end time, in milliseconds, at which MLflow shows `seconds` as the duration."""
    return None if seconds is None else run.info.start_time + int(1000 * seconds)


def _dataset_input(spec: RunSpec) -> DatasetInput:
    """Describe the run's training corpus, with its key in the store as the digest."""
    data = DEMO if spec.recipe.data == "demo" else spec.recipe.data
    name = "demo" if spec.recipe.data == "demo" else f"{data.source}-{data.target}"
    files = data.model_dump(mode="json", include={"train"})["train"]
    source = json.dumps({"uri": files if isinstance(files, str) else json.dumps(files)})
    digest = spec.dataset_key.rpartition("/")[2][:32]
    context = InputTag("mlflow.data.context", "training")
    return DatasetInput(Dataset(name, digest, "local", source), [context])
