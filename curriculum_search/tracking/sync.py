"""Keeping MLflow up to date from a background thread. Whatever is wrong there, training goes on.

The thread opens the study for itself and is sent plain values, so it shares no object with the
driver.
"""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curriculum_search.environment import NO_CALLS_HOME
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import page
from curriculum_search.study.study import Study, standing
from curriculum_search.study.trial import Trial
from curriculum_search.tracking.backend import DeletedExperiment, database_in, shared_uri
from curriculum_search.tracking.background import Background

if TYPE_CHECKING:
    from curriculum_search.tracking.study_runs import StudyRuns

UPDATE_SECONDS, RETRY_SECONDS = 5, 20
# With its default retries, one call to a server that is down blocks for four minutes.
HTTP_LIMITS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
FILLED_IN = "`run` or `ui` then fills them in."

log = logging.getLogger(__name__)


def import_mlflow() -> None:
    """It reads these settings as it is imported."""
    quiet = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}
    os.environ.update(NO_CALLS_HOME | HTTP_LIMITS | quiet)
    import mlflow  # noqa: F401

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class Tracker:
    def __init__(self, study: Study, home: Path | None = None) -> None:
        """`home` is a folder whose database several studies share."""
        import_mlflow()  # not in the thread, where it could race the main one's imports
        from curriculum_search.tracking.study_runs import StudyRuns

        self._connect, self._out = StudyRuns, study.out
        self._home, self._study = home or study.out, study.reopened()
        self._runs: StudyRuns | None = None
        self._news: dict[int, dict[str, Any]] = {}
        self._report: str | None = None
        self._warned: set[str] = set()
        self._closing, self._hurried = threading.Event(), False
        self._thread = Background(self._keep_up)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """After Ctrl-C or an error, only close the runs that are open, and not at any price."""
        self._hurried = error is not None
        self._closing.set()
        self._thread.wait(self._hurried)

    def observe(self, trial: Trial) -> None:
        self._news[trial.number] = standing(trial)

    def conclude(self, report: str) -> None:
        """The study has ended, with this page. Its verdict is logged as the block is left."""
        self._report = report

    def fill_in(self) -> list[str]:
        """Bring the runs up to date, unless `run` is doing so. Returns the experiment, if any."""
        is_running = self._study.is_running()
        if not is_running:
            self._study.requeue()
            self._closing.set()
        if is_behind := not is_running or (self._home != self._out and not shared_uri()):
            self._report = page(Findings(self._study))
        connect = partial(self._attempt, lambda _: None, "runs")
        self._thread = Background(self._finish if is_behind else connect)
        self._thread.start()
        self._thread.wait()
        return [self._runs.experiment.id] if self._runs else []

    def _keep_up(self) -> None:
        while not self._closing.wait(UPDATE_SECONDS if self._update() else RETRY_SECONDS):
            pass
        self._finish()

    def _finish(self) -> None:
        self._update()
        report = self._report
        if report and self._attempt(lambda runs: runs.log_verdict(), "runs"):
            self._attempt(lambda runs: runs.log_report(report), "artefacts")
        self._attempt(lambda _: None, "runs")  # after a failure, to know the experiment

    def _update(self) -> bool:
        """Metrics first, since artefacts are often kept in a place that fewer may write to."""

        def update(runs: "StudyRuns") -> None:
            state = "stopped" if self._closing.is_set() else "running"
            self._study.follow(self._news.copy())
            runs.update(state, not self._hurried)

        updated = self._attempt(update, "runs")
        return updated and self._attempt(lambda runs: runs.log_artefacts(), "artefacts")

    def _attempt(self, action: Callable[["StudyRuns"], object], what: str) -> bool:
        was_connected = self._runs is not None
        try:
            self._runs = self._runs or self._connect(
                self._study, self._home, self._thread.on_answer
            )
            action(self._runs)
        except Exception as error:
            what, self._runs = what if self._runs else "runs", None
            # The user may have just deleted a run or the experiment, which connecting finds out.
            if was_connected and not _is_silence(error):
                return self._attempt(action, what)
            self._warn(error, what)
            return False
        return True

    def _warn(self, error: Exception, what: str) -> None:
        reason = str(error).partition("\n")[0][:200]
        if isinstance(error, DeletedExperiment):
            name, number = error.args
            uri = shared_uri() or f"sqlite:///{database_in(self._home)}"
            problem = f"MLflow's experiment {name} has been deleted, so no runs are logged"
            remedy = (
                f"Restore it with `mlflow experiments restore -x {number}` and MLFLOW_TRACKING_URI"
                f"={uri}, or name another in MLFLOW_EXPERIMENT_NAME. {FILLED_IN}"
            )
        elif _is_silence(error):
            problem = "MLflow is not answering"
            remedy = f"Its runs will be filled in later. The reason is: {reason}"
        elif what == "artefacts":
            problem = "MLflow has the metrics, but the artefacts cannot be written"
            remedy = (
                f"The reason is: {reason}. Give this machine access to the experiment's artefact "
                f"root, or name an experiment with another in MLFLOW_EXPERIMENT_NAME. {FILLED_IN}"
            )
        else:
            problem = "MLflow refuses the study's runs"
            check = (
                "MLFLOW_TRACKING_URI, your credentials and MLFLOW_EXPERIMENT_NAME"
                if shared_uri()
                else f"that {database_in(self._home)} can be written"
            )
            remedy = f"The reason is: {reason}. Check {check}. {FILLED_IN}"
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("%s. %s", problem, remedy)


def _is_silence(error: BaseException | None) -> bool:
    """Whether the server is down or out of reach, which may pass by itself."""
    from requests import exceptions

    passing = exceptions.ConnectionError, exceptions.Timeout
    return error is not None and (isinstance(error, passing) or _is_silence(error.__context__))


def sync_mlflow(study: Study, home: Path | None = None) -> list[str]:
    return Tracker(study, home).fill_in()
