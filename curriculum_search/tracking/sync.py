"""Syncing a study, or a `train` command, to MLflow.

MLflow is a view that can be rebuilt, so its failures are warnings and training goes on. All calls
run on a daemon thread, because a call to a database has no timeout and may never return.
"""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from curriculum_search.environment import TELEMETRY_OFF
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import PAGE_FILE, render_page
from curriculum_search.space.sample import Sample
from curriculum_search.study.study import Study, trial_snapshot
from curriculum_search.study.trial import Role, Trial
from curriculum_search.tracking import runs
from curriculum_search.tracking.backend import DeletedExperiment, database_path, shared_tracking_uri
from curriculum_search.tracking.runs import RunKey, RunSpec, trial_key
from trainers.files import content_hash
from trainers.progress import CurvePoint, Progress, heartbeat

if TYPE_CHECKING:
    from curriculum_search.tracking.experiment import Experiment

SYNC_INTERVAL_SECONDS = 5
RETRY_INTERVAL_SECONDS = 20
SILENCE_SECONDS = 60
"""How long MLflow may give no answer before a command ends without it."""
ABORT_TIMEOUT_SECONDS = 8
"""How long a command that was interrupted, or has failed, waits for MLflow in all."""
MLFLOW_ENVIRONMENT = {
    # With the default retries, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
TRAIN_EXPERIMENT = "curriculum-search"
TRAIN_SCORES = ("valid_score", "valid_bleu", "valid_chrf", "teacher_bleu")

log = logging.getLogger(__name__)


def sync_mlflow(study: Study, database_dir: Path | None = None) -> list[str]:
    """Bring a study's runs up to date, and return `[experiment_id]`, or `[]` if MLflow failed.

    `database_dir` is the folder of a database that several studies share. If a `run` command is
    writing to the same MLflow, the runs are left to it.
    """
    database_dir = database_dir or study.out
    is_running = study.is_running()
    if is_running and (database_dir == study.out or shared_tracking_uri()):
        return BackgroundSync(_experiment_name(study), database_dir).sync_once("running")
    tracker = StudyTracker(study, database_dir)
    tracker.conclude(render_page(Findings(study)))
    return tracker.sync_once("running" if is_running else "stopped")


def import_mlflow() -> None:
    """Import MLflow without telemetry, retries or log output."""
    os.environ.update(TELEMETRY_OFF | MLFLOW_ENVIRONMENT)
    import mlflow  # noqa: F401

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


class BackgroundSync:
    """A context manager that syncs an experiment every few seconds, and once more on exit.

    Subclasses say which runs it holds. By itself, it only finds or creates the experiment.
    """

    recovery_advice = "`run` or `ui` then fills them in."

    def __init__(self, experiment_name: str, database_dir: Path) -> None:
        self._experiment_name = experiment_name
        self._database_dir = database_dir
        self._experiment: Experiment | None = None
        self._experiment_ids: list[str] = []
        self._warned_problems: set[str] = set()
        self._closing = threading.Event()
        self._is_aborted = False
        self._state_on_exit = "stopped"
        self._last_response_time = 0.0
        self._thread = threading.Thread(target=self._sync_until_closed, daemon=True)

    def __enter__(self) -> Self:
        # Imported here, since in the thread they could race with the main thread's imports.
        import_mlflow()
        from curriculum_search.tracking.experiment import Experiment

        self._connect = Experiment.connect
        self._thread.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """Wait for the last sync, for as long as MLflow answers, or briefly after an error."""
        self._is_aborted = error_type is not None
        self._closing.set()
        if self._is_aborted:
            self._thread.join(ABORT_TIMEOUT_SECONDS)
            return
        self._last_response_time = time.monotonic()
        while self._thread.is_alive():
            if time.monotonic() - self._last_response_time > SILENCE_SECONDS:
                log.warning("MLflow has fallen silent. Its runs will be filled in later.")
                return
            heartbeat.beat()
            self._thread.join(0.1)

    def sync_once(self, unfinished_state: str) -> list[str]:
        """Sync once, with unfinished runs in this state. Return `[experiment_id]`, or `[]`."""
        self._state_on_exit = unfinished_state
        self._closing.set()
        with self:
            pass
        return self._experiment_ids

    def _load_runs(self, experiment: "Experiment") -> None:
        """Put the runs that MLflow already has into `experiment.runs`."""

    def _outdated_runs(self, experiment: "Experiment", unfinished_state: str) -> Iterable[RunSpec]:
        """Return the specs of the runs that may have changed since the last sync."""
        return ()

    def _missing_artefacts(
        self, experiment: "Experiment"
    ) -> Iterable[tuple[RunKey, dict[str, str]]]:
        """Return each run that lacks artefacts, with their texts by file name."""
        return ()

    def _sync_until_closed(self) -> None:
        while not self._closing.is_set():
            succeeded = self._sync("running")
            self._closing.wait(SYNC_INTERVAL_SECONDS if succeeded else RETRY_INTERVAL_SECONDS)
        self._sync(self._state_on_exit)

    def _sync(self, unfinished_state: str) -> bool:
        """Run one sync, and return whether it succeeded."""
        was_connected = self._experiment is not None
        has_metrics = False
        try:
            if self._experiment is None:
                self._experiment = self._connect(self._experiment_name, self._database_dir)
                self._experiment_ids = [self._experiment.id]
                self._load_runs(self._experiment)
            for spec in self._outdated_runs(self._experiment, unfinished_state):
                self._experiment.sync(spec)
                self._last_response_time = time.monotonic()
            # Artefacts come last, since they are often kept where fewer users may write.
            has_metrics = True
            for key, artefacts in self._missing_artefacts(self._experiment):
                self._experiment.upload(key, artefacts)
                self._last_response_time = time.monotonic()
        except Exception as error:
            self._experiment = None
            # The user may have just deleted a run or the experiment, which reconnecting finds out.
            if was_connected and not _is_unreachable(error):
                return self._sync(unfinished_state)
            self._warn(error, has_metrics)
            return False
        return True

    def _warn(self, error: Exception, has_metrics: bool) -> None:
        """Log a warning about a failed sync with its remedy, once for each kind of problem.

        `has_metrics` says that the sync failed only at the artefacts.
        """
        reason = "The reason is: " + str(error).partition("\n")[0][:200]
        if isinstance(error, DeletedExperiment):
            name, experiment_id = error.args
            uri = shared_tracking_uri() or f"sqlite:///{database_path(self._database_dir)}"
            problem = f"MLflow's experiment {name} has been deleted, so no runs are logged"
            remedy = (
                f"Restore it with `mlflow experiments restore -x {experiment_id}` and "
                f"MLFLOW_TRACKING_URI={uri}, or name another in MLFLOW_EXPERIMENT_NAME."
            )
        elif _is_unreachable(error):
            problem = "MLflow is not answering"
            remedy = f"{reason}. The runs can wait until it is back."
        elif has_metrics:
            problem = "MLflow has the metrics, but the artefacts cannot be written"
            remedy = (
                f"{reason}. Give this machine access to the experiment's artefact root, or name an "
                "experiment with another in MLFLOW_EXPERIMENT_NAME."
            )
        else:
            problem = "MLflow refuses the runs"
            likely_causes = (
                "MLFLOW_TRACKING_URI, your credentials and MLFLOW_EXPERIMENT_NAME"
                if shared_tracking_uri()
                else f"that {database_path(self._database_dir)} can be written"
            )
            remedy = f"{reason}. Check {likely_causes}."
        if problem not in self._warned_problems:
            self._warned_problems.add(problem)
            log.warning("%s. %s %s", problem, remedy, self.recovery_advice)


class StudyTracker(BackgroundSync):
    """Syncs a study: one run for each trial, and one for each teacher that it trains.

    The thread reads its own copy of the study, which `observe` keeps up to date with plain values,
    so it shares no mutable object with the driver.
    """

    def __init__(self, study: Study, database_dir: Path | None = None) -> None:
        super().__init__(_experiment_name(study), database_dir or study.out)
        self._study = Study.load(study.out, study.description)
        self._trial_updates: dict[int, dict[str, Any]] = {}
        self._report: str | None = None

    def observe(self, trial: Trial) -> None:
        """Queue a trial's current progress for the next sync."""
        self._trial_updates[trial.number] = trial_snapshot(trial)

    def conclude(self, report: str) -> None:
        """Have the last sync log the verdict, and this HTML report in the best trial's run."""
        self._report = report

    def _load_runs(self, experiment: "Experiment") -> None:
        study_id = self._study.description.id
        # Early releases set no `study` tag, but gave each study its own experiment.
        default_id = study_id if experiment.name == self._experiment_name else None
        experiment.runs = {
            (tag, run.data.tags[tag]): run
            for run in experiment.all_runs()
            for tag in ("trial", "teacher")
            if tag in run.data.tags and run.data.tags.get("study", default_id) == study_id
        }

    def _outdated_runs(self, experiment: "Experiment", unfinished_state: str) -> Iterator[RunSpec]:
        study = self._study
        is_concluded = self._report is not None  # read first, so that the updates are complete
        study.apply_updates(self._trial_updates.copy())
        started = [trial for trial in study.trials if trial.curve or trial.finished]
        started = [trial for trial in started if trial.role is not Role.TIMING]
        # A repeat on a fresh seed is nested under its trial, which therefore needs a run too.
        numbers_to_log = {number for trial in started for number in (trial.number, trial.confirms)}
        for trial in study.trials:
            key = trial_key(trial.number)
            if trial.finished and experiment.is_current(key, trial.state):
                continue
            if key in experiment.runs or (trial.number in numbers_to_log and not self._is_aborted):
                yield runs.trial_run(study, trial, unfinished_state)
        if not self._is_aborted:
            yield from self._outdated_teachers(experiment)
        if is_concluded:
            yield from self._verdict_runs(experiment, unfinished_state)

    def _outdated_teachers(self, experiment: "Experiment") -> Iterator[RunSpec]:
        """Yield the runs of scored teachers that MLflow lacks, or has with an older duration."""
        for key, trials in runs.trained_teachers(self._study).items():
            seconds = runs.teacher_seconds(self._study, trials)
            if not experiment.is_current(key, "complete", seconds):
                spec = runs.teacher_run(self._study, key, trials[0], seconds)
                if spec:
                    yield spec

    def _verdict_runs(self, experiment: "Experiment", unfinished_state: str) -> Iterator[RunSpec]:
        """Yield the runs that gain final scores, or that gain or lose the tag `best`."""
        findings = Findings(self._study)
        scores = runs.verdict_scores(findings)
        for trial in self._study.trials:
            is_best = trial is findings.best
            if is_best or trial in scores or experiment.has_tag(trial_key(trial.number), "best"):
                spec = runs.trial_run(self._study, trial, unfinished_state, is_best)
                spec.scores |= scores.get(trial, {})
                spec.managed_tags["best"] = "true" if is_best else None
                yield spec

    def _missing_artefacts(
        self, experiment: "Experiment"
    ) -> Iterator[tuple[RunKey, dict[str, str]]]:
        for trial in self._study.trials:
            key = trial_key(trial.number)
            if experiment.has_tag(key, runs.AWAITS_ARTEFACTS):
                yield key, runs.trial_artefacts(self._study, trial)
            if self._report and experiment.has_tag(key, "best"):
                yield key, {PAGE_FILE: self._report}


class TrainTracker(BackgroundSync):
    """Syncs the one run of `train --mlflow`, with the student's curve."""

    recovery_advice = "The same command then fills them in."

    def __init__(self, sample: Sample, out: Path, dataset_key: str) -> None:
        super().__init__(TRAIN_EXPERIMENT, out)
        self._sample = sample
        self._dataset_key = dataset_key
        self._key = ("model", content_hash(sample.fingerprint, dataset_key))
        self._points_by_step: dict[float, CurvePoint] = {}
        self._scores: dict[str, float | None] = {}

    def on_progress(self, progress: Progress) -> None:
        """Queue the student's new curve points for the next sync."""
        if progress.task == "student":
            self._points_by_step |= {point["step"]: point for point in progress.points}

    def conclude(self, result: dict[str, Any]) -> None:
        """Have the last sync finish the run with the scores in `result`."""
        self._scores = {name: result[name] for name in TRAIN_SCORES}

    def _sync(self, unfinished_state: str) -> bool:
        # A command that fails before its first step should leave no database behind.
        has_data = self._points_by_step or self._scores
        return super()._sync(unfinished_state) if has_data else True

    def _load_runs(self, experiment: "Experiment") -> None:
        query = "tags.{} = '{}'".format(*self._key)
        for run in experiment.client.search_runs([experiment.id], query, max_results=1):
            experiment.runs[self._key] = run

    def _outdated_runs(self, experiment: "Experiment", unfinished_state: str) -> Iterator[RunSpec]:
        scores = self._scores  # read first, so that a complete run has its whole curve
        points_by_step = self._points_by_step.copy()
        yield RunSpec(
            key=self._key,
            name=self._database_dir.name,
            initial_tags={"role": "train"},
            state="complete" if scores else unfinished_state,
            recipe=self._sample.recipe,
            dataset_key=self._dataset_key,
            schedule=self._sample.training_spec.schedule,
            params=runs.recipe_params(self._sample.recipe),
            curve=[points_by_step[step] for step in sorted(points_by_step)],
            scores=scores,
        )


def _experiment_name(study: Study) -> str:
    """Return the default name of a study's experiment: its name and the start of its id."""
    return f"{study.description.name}-{study.description.id[:6]}"


def _is_unreachable(error: BaseException | None) -> bool:
    """Return whether an error, or one that led to it, is a connection failure or a timeout."""
    from requests import exceptions

    if error is None:
        return False
    is_network_error = isinstance(error, exceptions.ConnectionError | exceptions.Timeout)
    return is_network_error or _is_unreachable(error.__context__)
