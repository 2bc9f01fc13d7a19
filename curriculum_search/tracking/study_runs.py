"""A study's runs in MLflow, one for each trial."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from mlflow.entities import Run as StoredRun
from mlflow.entities import ViewType

from curriculum_search.report.figures import schedule_picture
from curriculum_search.report.findings import Findings
from curriculum_search.report.page import PAGE
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.study.words import run_name
from curriculum_search.tracking.run import Experiment, Run
from curriculum_search.tracking.teacher_runs import TeacherRuns
from curriculum_search.tracking.values import (
    final_metrics,
    own_seconds,
    parameters,
    verdict_metrics,
)
from curriculum_search.verdict.verdict import answer, best_trial
from trainers.config.file import pinned_values
from trainers.config.yaml import write_yaml

STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
AWAITS_ARTEFACTS = "awaits_artefacts"


class TrialRun(Run):
    def __init__(self, experiment: Experiment, stored: StoredRun) -> None:
        super().__init__(experiment, stored)
        info, tags = stored.info, stored.data.tags
        self.start_ms, self.deleted = info.start_time, info.lifecycle_stage == "deleted"
        self.state: str | None = tags.get("state")
        """The trial's state when the run was last told all about it."""
        self.awaits_artefacts = AWAITS_ARTEFACTS in tags or self.state is None
        if self.state and info.status != STATUS.get(self.state, "KILLED"):
            self.state = "running"  # the tag is set before the status


class StudyRuns:
    def __init__(self, study: Study, home: Path, on_answer: Callable[[], None]) -> None:
        """Connects, and reads how far each run has got. `home` is the folder of the database."""
        self._study, self._on_answer, description = study, on_answer, study.description
        own_name = f"{description.name}-{description.id[:6]}"
        self.experiment = experiment = Experiment(own_name, home)
        self._client = client = experiment.client
        # Runs from before the tag `study` are all in an experiment of the study's own.
        untagged = description.id if experiment.name == own_name else None
        stored = client.search_runs([self.experiment.id], "", ViewType.ALL, 50_000)
        self._teachers = TeacherRuns(study, experiment, stored)
        self._runs = {
            int(run.data.tags["trial"]): TrialRun(experiment, run)
            for run in stored
            if "trial" in run.data.tags and run.data.tags.get("study", untagged) == description.id
        }

    def update(self, open_state: str, may_create: bool) -> None:
        """`open_state` is what to call the trials that have not ended."""
        if may_create:
            self._teachers.update()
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
                run.log_metrics(trial.sample.trajectory.schedule, (), metrics)
                self._on_answer()
        others = {run.id for run in self._runs.values() if run is not best}
        for tagged in client.search_runs([self.experiment.id], "tags.best = 'true'"):
            if tagged.info.run_id in others:
                client.delete_tag(tagged.info.run_id, "best")
        if best and not best.deleted:
            client.set_tag(best.id, "best", "true")

    def log_report(self, page: str) -> None:
        best = best_trial(self._study, answer(self._study))
        if best and (run := self._runs.get(best.number)) and not run.deleted:
            self._client.log_text(run.id, page, PAGE)

    def _created(self, trial: Trial) -> TrialRun:
        study = self._study
        tags = {"trial": str(trial.number), "role": trial.role, "metric": study.search.metric}
        tags |= {"study": study.description.id, AWAITS_ARTEFACTS: "true"}
        if trial.confirms is not None:
            parent = self._runs.get(trial.confirms) or self._created(study.trials[trial.confirms])
            tags |= {} if parent.deleted else {"mlflow.parentRunId": parent.id}
        start = int(1000 * (time.time() - own_seconds(study, trial)))
        created = self.experiment.new_run(
            run_name(trial), tags, trial.sample.trajectory.schedule, start
        )
        return self._runs.setdefault(trial.number, TrialRun(self.experiment, created))

    def _update(self, run: TrialRun, trial: Trial, open_state: str) -> None:
        client, study = self._client, self._study
        if run.state is None:
            run.log_params(parameters(study, trial))
            run.log_dataset(trial.recipe.data, study.dataset_of(trial).key)
        scores = final_metrics(study, trial) if trial.finished else {}
        run.log_metrics(trial.sample.trajectory.schedule, study.curve(trial), scores)
        if (state := trial.state if trial.finished else open_state) != run.state:
            if trial.error:
                client.set_tag(run.id, "error", trial.error)
            elif "error" in client.get_run(run.id).data.tags:  # from before a retry
                client.delete_tag(run.id, "error")
            client.set_tag(run.id, "state", state)
            if state == "running":
                client.update_run(run.id, "RUNNING")
            else:
                # MLflow shows the difference as its duration, and a trial may have had to wait.
                end = run.start_ms + int(1000 * own_seconds(self._study, trial))
                client.set_terminated(run.id, STATUS.get(state, "KILLED"), end)
            run.state = state

    def _log_artefacts(self, run: TrialRun, trial: Trial) -> None:
        with tempfile.TemporaryDirectory() as folder:
            recipe = pinned_values(trial.recipe, self._study.dataset_of(trial).digests)
            write_yaml(Path(folder, "recipe.yaml"), recipe)
            picture = schedule_picture(trial.sample.trajectory.schedule)
            Path(folder, "schedule.svg").write_text(picture, "utf-8")
            self._client.log_artifacts(run.id, folder)
        if AWAITS_ARTEFACTS in self._client.get_run(run.id).data.tags:
            self._client.delete_tag(run.id, AWAITS_ARTEFACTS)
        run.awaits_artefacts = False
