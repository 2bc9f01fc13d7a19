"""A study's runs in MLflow, one for each trial.

Each update compares what the run has with what the trial has, so repeating one changes nothing,
and a run that missed some is filled in by the next.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, ViewType
from mlflow.entities import Run as StoredRun

from curriculum_search.report.findings import Findings
from curriculum_search.report.mlflow_database import artefact_root, ready_database, shared_uri
from curriculum_search.report.mlflow_values import (
    final_metrics,
    k_at,
    note,
    own_seconds,
    verdict_metrics,
)
from curriculum_search.report.page import PAGE
from curriculum_search.report.strip import schedule_picture
from curriculum_search.report.verdict import answer, best_trial
from curriculum_search.report.words import run_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.values import settings
from trainers.config.yaml import write_yaml
from trainers.progress import Point

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
AWAITS_ARTEFACTS = "awaits_artefacts"
# Without it, MLflow's UI may open an experiment as one of prompts and traces.
FOR_TRAINING = {"mlflow.experimentKind": "custom_model_development"}


class DeletedExperiment(Exception):
    """The user has deleted the study's experiment, and MLflow keeps its name taken."""


@dataclass
class Run:
    id: str
    start: int
    """In milliseconds."""
    state: str | None = None
    """The trial's state when the run was last told all about it."""
    step: float = 0
    deleted: bool = False
    awaits_artefacts: bool = True


def new_experiment(client: MlflowClient, name: str, home: Path) -> str:
    return client.create_experiment(
        name, None if shared_uri() else artefact_root(home), FOR_TRAINING
    )


def as_metrics(points: Iterable[Point]) -> list[Metric]:
    now = int(time.time() * 1000)
    pairs = ((key, value, point["step"]) for point in points for key, value in point.items())
    return [Metric(key, value, now, int(step)) for key, value, step in pairs if key != "step"]


class Runs:
    def __init__(self, study: Study, home: Path, on_answer: Callable[[], None]) -> None:
        """Connects, and reads how far each run has got. `home` is the folder of the database."""
        self._study, self._on_answer, description = study, on_answer, study.description
        self._client = client = MlflowClient(shared_uri() or ready_database(home))
        own_name = f"{description.name}-{description.id[:6]}"
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or own_name
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            raise DeletedExperiment(name, found.experiment_id)
        self.experiment = found.experiment_id if found else new_experiment(client, name, home)
        # Runs from before the tag `study` are all in an experiment of the study's own.
        untagged = description.id if name == own_name else None
        self._runs = {
            int(run.data.tags["trial"]): self._known(run)
            for run in client.search_runs([self.experiment], "", ViewType.ALL, 50_000)
            if "trial" in run.data.tags and run.data.tags.get("study", untagged) == description.id
        }

    def update(self, open_state: str, may_create: bool) -> None:
        """`open_state` is what to call the trials that have not ended."""
        for trial in self._study.trials:
            if run := self._runs.get(trial.number):
                due = not run.deleted and (not trial.finished or run.state != trial.state)
            else:
                due = bool(trial.curve or trial.finished) and may_create
            if due:
                self._update(run or self._created(trial), trial, open_state)
                self._on_answer()

    def log_artefacts(self) -> None:
        for number, run in self._runs.items():
            if run.awaits_artefacts and not run.deleted:
                self._log_artefacts(run, self._study.trials[number])
                self._on_answer()

    def log_verdict(self) -> None:
        """Give the contenders their means and test scores, and tag one run alone as the best."""
        client, findings = self._client, Findings(self._study)
        best = self._runs.get(findings.best.number) if findings.best else None
        for trial, metrics in verdict_metrics(findings).items():
            if (run := self._runs.get(trial.number)) and not run.deleted:
                logged = client.get_run(run.id).data.metrics
                new = {key: value for key, value in metrics.items() if logged.get(key) != value}
                client.log_batch(run.id, as_metrics([{"step": trial.steps, **new}]))
                self._on_answer()
        others = {run.id for run in self._runs.values() if run is not best}
        for tagged in client.search_runs([self.experiment], "tags.best = 'true'"):
            if tagged.info.run_id in others:
                client.delete_tag(tagged.info.run_id, "best")
        if best and not best.deleted:
            client.set_tag(best.id, "best", "true")

    def log_report(self, page: str) -> None:
        best = best_trial(self._study, answer(self._study))
        if best and (run := self._runs.get(best.number)) and not run.deleted:
            self._client.log_text(run.id, page, PAGE)

    def _known(self, stored: StoredRun) -> Run:
        info, tags = stored.info, stored.data.tags
        run = Run(info.run_id, info.start_time, tags.get("state"))
        run.deleted = info.lifecycle_stage == "deleted"
        run.awaits_artefacts = AWAITS_ARTEFACTS in tags or run.state is None
        if run.state and info.status != STATUS.get(run.state, "KILLED"):
            run.state = "running"  # the tag is set before the status
        if run.state != "complete" and not run.deleted:
            losses = self._client.get_metric_history(run.id, "loss")
            run.step = max((loss.step for loss in losses), default=0)
        self._on_answer()
        return run

    def _created(self, trial: Trial) -> Run:
        study = self._study
        tags = {"trial": str(trial.number), "role": trial.role, "metric": study.search.metric}
        tags |= {"study": study.description.id, AWAITS_ARTEFACTS: "true"}
        tags["mlflow.note.content"] = note(trial.sample.trajectory.schedule)
        if trial.confirms is not None:
            parent = self._runs.get(trial.confirms) or self._created(study.trials[trial.confirms])
            tags |= {} if parent.deleted else {"mlflow.parentRunId": parent.id}
        start = int(1000 * (time.time() - own_seconds(study, trial)))
        created = self._client.create_run(self.experiment, start, tags, run_name(trial))
        return self._runs.setdefault(trial.number, Run(created.info.run_id, start))

    def _update(self, run: Run, trial: Trial, open_state: str) -> None:
        client = self._client
        if run.state is None:
            self._log_params(run, trial)
        self._log_curves(run, trial)
        if (state := trial.state if trial.finished else open_state) != run.state:
            if trial.error:
                client.set_tag(run.id, "error", trial.error)
            client.set_tag(run.id, "state", state)
            if state == "running":
                client.update_run(run.id, "RUNNING")
            else:
                # MLflow shows the difference as its duration, and a trial may have had to wait.
                end = run.start + int(1000 * own_seconds(self._study, trial))
                client.set_terminated(run.id, STATUS.get(state, "KILLED"), end)
            run.state = state

    def _log_params(self, run: Run, trial: Trial) -> None:
        params = settings(self._study, trial)
        params |= {"scale": trial.scale} if len(self._study.search.scales) > 1 else {}
        self._client.log_batch(run.id, params=[Param(k, str(v)) for k, v in params.items()])

    def _log_artefacts(self, run: Run, trial: Trial) -> None:
        with tempfile.TemporaryDirectory() as folder:
            recipe = trial.recipe.pinned(self._study.dataset_of(trial).digests)
            write_yaml(Path(folder, "recipe.yaml"), recipe)
            picture = schedule_picture(trial.sample.trajectory.schedule)
            Path(folder, "schedule.svg").write_text(picture, "utf-8")
            self._client.log_artifacts(run.id, folder)
        if AWAITS_ARTEFACTS in self._client.get_run(run.id).data.tags:
            self._client.delete_tag(run.id, AWAITS_ARTEFACTS)
        run.awaits_artefacts = False

    def _log_curves(self, run: Run, trial: Trial) -> None:
        points = [
            point | {"k": k_at(trial.sample.trajectory.schedule, int(point["step"]))}
            for point in self._study.curve(trial)
            if point["step"] > run.step
        ]
        scores = self._unlogged_scores(run, trial)
        if metrics := as_metrics([*points, {"step": trial.steps, **scores}]):
            self._client.log_batch(run.id, metrics=metrics)
        if points:
            run.step = points[-1]["step"]

    def _unlogged_scores(self, run: Run, trial: Trial) -> dict[str, float]:
        if not trial.finished:
            return {}
        logged = self._client.get_run(run.id).data.metrics
        return {
            k: score for k, score in final_metrics(self._study, trial).items() if k not in logged
        }
