"""MLflow's view of a study: one run per trial, brought up to date from a background thread.

Each update compares what the run has with what the trial has, so repeating one changes nothing,
and a run that missed some is filled in by the next.
"""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from curriculum_search.isolation import NO_CALLS_HOME
from curriculum_search.launched import cluster_setting
from curriculum_search.report.strip import schedule_picture
from curriculum_search.report.words import run_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from trainers.config.file import write_yaml
from trainers.curriculum.schedule import N

if TYPE_CHECKING:
    from mlflow import MlflowClient

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
UPDATE_SECONDS, RETRY_SECONDS, PARTING_SECONDS = 5, 20, 8
# With its default retries, one call to a server that is down blocks for four minutes.
HTTP_LIMITS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}

log = logging.getLogger(__name__)


def shared_uri() -> str | None:
    """The MLflow that the user or the cluster file names, for all studies."""
    port = cluster_setting("mlflow_port")
    return os.environ.get("MLFLOW_TRACKING_URI") or (port and f"http://127.0.0.1:{port}")


def tracking_uri(out: Path) -> str:
    return shared_uri() or f"sqlite:///{out.resolve() / 'mlflow.db'}"


@dataclass
class Run:
    id: str
    state: str | None = None
    """The trial's state when the run was last told all about it."""
    step: float = 0


class Tracker:
    def __init__(self, study: Study) -> None:
        os.environ.update(
            NO_CALLS_HOME | HTTP_LIMITS | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
        )
        import mlflow  # noqa: F401 (not in the thread, where it could race the main one's imports)

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._study = study
        self._connection: tuple[MlflowClient, str] | None = None
        self._runs: dict[int, Run] = {}
        self._warned = False
        self._closing, self._hurried = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """After Ctrl-C or an error, only close the runs that are open, and not at any price."""
        self._hurried = error is not None
        self._closing.set()
        self._thread.join(PARTING_SECONDS if self._hurried else None)

    def page(self) -> str:
        """Where in MLflow's UI the study's runs are. Fills them in, unless its `run` will."""
        if not self._study.is_running():
            self._closing.set()
            self._attempt(self._update_all)
        return f"#/experiments/{self._connect()[1]}/runs" if self._attempt(self._connect) else ""

    def log_report(self, page: Path, best: Trial) -> None:
        """Attach the page to the best trial's run, and tag that run alone as the best."""

        def attach() -> None:
            client, experiment = self._connect()
            for run in client.search_runs([experiment], "tags.best = 'true'"):
                client.delete_tag(run.info.run_id, "best")
            client.set_tag(self._runs[best.number].id, "best", "true")
            client.log_artifact(self._runs[best.number].id, str(page))

        self._attempt(attach)

    def _keep_up(self) -> None:
        while not self._closing.wait(
            UPDATE_SECONDS if self._attempt(self._update_all) else RETRY_SECONDS
        ):
            pass
        self._attempt(self._update_all)

    def _attempt(self, action: Callable[[], object]) -> bool:
        try:
            action()
        except Exception as error:  # whatever is wrong with MLflow, training goes on
            if not self._warned:
                reason = str(error).partition("\n")[0][:200]
                log.warning(
                    "MLflow is not answering (%s). Its runs will be filled in later.", reason
                )
            self._warned, self._connection = True, None
            return False
        return True

    def _connect(self) -> tuple["MlflowClient", str]:
        """The client and the study's experiment, after reading how far each run has got."""
        if self._connection:
            return self._connection
        from mlflow import MlflowClient

        study, description = self._study, self._study.description
        client = MlflowClient(tracking_uri(study.out))
        name = f"{description.name}-{description.id[:6]}"
        location = None if shared_uri() else (study.out.resolve() / "mlflow-artifacts").as_uri()
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name, location)
        self._runs = {}
        for run in client.search_runs([experiment], max_results=50_000):
            if "trial" in run.data.tags:
                known = self._runs[int(run.data.tags["trial"])] = Run(run.info.run_id)
                known.state = run.data.tags.get("state")
                if run.info.status != STATUS.get(str(known.state), "KILLED") and known.state:
                    known.state = "running"  # the tag is set before the status
                if known.state != "complete":
                    known.step = max(
                        (m.step for m in client.get_metric_history(known.id, "loss")), default=0
                    )
        self._connection = client, experiment
        return self._connection

    def _update_all(self) -> None:
        client, experiment = self._connect()
        for trial in list(self._study.trials):
            if run := self._runs.get(trial.number):
                due = not trial.finished or run.state != trial.state
            else:
                due = bool(trial.curve or trial.finished) and not self._hurried
            if due:
                copy = replace(trial)  # the driver's thread goes on changing it
                copy.curve = self._study.curve(copy)
                self._update(client, experiment, copy)

    def _update(self, client: "MlflowClient", experiment: str, trial: Trial) -> None:
        if trial.number not in self._runs:
            tags = {"trial": str(trial.number), "role": trial.role}
            tags["metric"] = self._study.search.metric
            created = client.create_run(experiment, tags=tags, run_name=run_name(trial))
            self._runs[trial.number] = Run(created.info.run_id)
        run = self._runs[trial.number]
        if run.state is None:
            self._describe(client, run, trial)
        self._log_curves(client, run, trial)
        state = (
            trial.state if trial.finished else "stopped" if self._closing.is_set() else "running"
        )
        if state != run.state:
            if trial.error:
                client.set_tag(run.id, "error", trial.error)
            client.set_tag(run.id, "state", state)
            if state == "running":
                client.update_run(run.id, "RUNNING")
            else:
                client.set_terminated(run.id, STATUS.get(state, "KILLED"))
            run.state = state

    def _describe(self, client: "MlflowClient", run: Run, trial: Trial) -> None:
        from mlflow.entities import Param

        curriculum = {f"curriculum.{k}": v for k, v in trial.recipe.curriculum.spelt_out().items()}
        params = curriculum | trial.params | {"training.seed": trial.recipe.training.seed}
        params |= {"scale": trial.scale} if len(self._study.search.scales) > 1 else {}
        client.log_batch(run.id, params=[Param(key, str(value)) for key, value in params.items()])
        with tempfile.TemporaryDirectory() as folder:
            write_yaml(
                Path(folder, "recipe.yaml"), trial.recipe.pinned(self._study.dataset.digests)
            )
            Path(folder, "schedule.svg").write_text(
                schedule_picture(trial.sample.trajectory.schedule), "utf-8"
            )
            client.log_artifacts(run.id, folder)

    def _log_curves(self, client: "MlflowClient", run: Run, trial: Trial) -> None:
        from mlflow.entities import Metric

        points = [
            point | {"k": _k_at(trial, int(point["step"]))}
            for point in trial.curve
            if point["step"] > run.step
        ]
        scores = self._unlogged_scores(client, run, trial)
        now = int(time.time() * 1000)
        metrics = [
            Metric(key, value, now, int(point["step"]))
            for point in [*points, {"step": trial.steps, **scores}]
            for key, value in point.items()
            if key != "step"
        ]
        if metrics:
            client.log_batch(run.id, metrics=metrics)
        if points:
            run.step = points[-1]["step"]

    def _unlogged_scores(self, client: "MlflowClient", run: Run, trial: Trial) -> dict[str, float]:
        if not trial.finished:
            return {}
        scores = trial.values("valid_score", "valid_bleu")
        scores["teacher_bleu"] = self._study.teacher_bleu(trial)
        logged = client.get_run(run.id).data.metrics
        return {k: score for k, score in scores.items() if score is not None and k not in logged}


def _k_at(trial: Trial, step: int) -> float:
    """The largest k trained just before `step`. N has no number, so it is drawn above the rest."""
    schedule = trial.sample.trajectory.schedule
    k = schedule.ks_at(step - 1)[-1]
    finite = [k for stage in schedule.stages for k in stage.ks if k != N]
    return 2 * max([16, *finite]) if k == N else k
