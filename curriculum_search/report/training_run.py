"""`train --mlflow`: one run, with the student's curve. If MLflow fails, training goes on."""

import logging
import os
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Param

from curriculum_search.report.background import Background
from curriculum_search.report.mlflow_database import ready_database, shared_uri
from curriculum_search.report.mlflow_runs import as_metrics, new_experiment
from curriculum_search.report.mlflow_values import k_at, note
from curriculum_search.space.sample import Sample
from curriculum_search.study.values import recipe_settings
from trainers.progress import Point, Progress

EXPERIMENT = "curriculum-search"
SCORES = ("valid_score", "valid_bleu", "valid_chrf", "teacher_bleu")

log = logging.getLogger(__name__)


class TrainingRun:
    def __init__(self, sample: Sample, out: Path, name: str) -> None:
        """`name` is the model's, by which a resumed `train` finds its run."""
        self._sample, self._out, self._name = sample, out, name
        self._run: tuple[MlflowClient, str] | None = None
        self._logged_step, self._has_failed = 0.0, False
        self._curve: dict[float, Point] = {}
        self._news: SimpleQueue[list[Point] | None] = SimpleQueue()
        self._result: dict[str, Any] | None = None
        self._thread = Background(self._keep_up)
        self._thread.start()

    def watch(self, progress: Progress) -> None:
        if progress.task == "student" and progress.points:
            self._news.put(progress.points)

    def end(self, result: dict[str, Any] | None) -> None:
        """With no result, the training was cut short."""
        self._result = result
        self._news.put(None)
        self._thread.wait(hurried=not result)

    def _keep_up(self) -> None:
        while points := self._news.get():
            self._curve |= {point["step"]: point for point in points}
            if self._news.empty() and not self._has_failed:
                self._log({}, "RUNNING")
        # One more try, even after a failure.
        if result := self._result:
            self._log({key: result[key] for key in SCORES if result[key] is not None}, "FINISHED")
        elif self._curve:
            self._log({}, "KILLED")

    def _log(self, scores: dict[str, float], status: str) -> None:
        schedule = self._sample.trajectory.schedule
        try:
            client, run = self._run = self._run or self._connect()
            steps = sorted(step for step in self._curve if step > self._logged_step)
            points = [self._curve[step] | {"k": k_at(schedule, int(step))} for step in steps]
            logged = client.get_run(run).data.metrics
            new = {key: score for key, score in scores.items() if key not in logged}
            client.log_batch(run, as_metrics([*points, {"step": schedule.steps, **new}]))
            self._logged_step = max([self._logged_step, *steps])
            if status != "RUNNING":
                client.set_terminated(run, status)
        except Exception as error:
            if not self._has_failed:
                reason = str(error).partition("\n")[0][:200]
                log.warning("MLflow failed (%s). The same command fills its run in later.", reason)
            self._run, self._has_failed = None, True

    def _connect(self) -> tuple[MlflowClient, str]:
        client = MlflowClient(shared_uri() or ready_database(self._out))
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else new_experiment(client, name, self._out)
        tags = {"model": self._name, "mlflow.note.content": note(self._sample.trajectory.schedule)}
        earlier = client.search_runs([experiment], f"tags.model = '{self._name}'")
        stored = (
            earlier[0] if earlier else client.create_run(experiment, None, tags, self._out.name)
        )
        run, settings = stored.info.run_id, recipe_settings(self._sample.recipe)
        client.update_run(run, "RUNNING")
        unlogged = settings.keys() - stored.data.params.keys()
        client.log_batch(run, params=[Param(key, str(settings[key])) for key in unlogged])
        losses = client.get_metric_history(run, "loss")
        self._logged_step = max((loss.step for loss in losses), default=0)
        return client, run
