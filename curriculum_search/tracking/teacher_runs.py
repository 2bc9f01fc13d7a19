"""A run in MLflow for each teacher that a study trains, once it has its score."""

from collections.abc import Iterable
from contextlib import suppress

from mlflow.entities import Run as StoredRun

from curriculum_search.space.sample import flattened
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.tracking.run import Experiment, Run
from trainers.files import read_json
from trainers.training.checkpoints import STATE_FILE


class TeacherRuns:
    def __init__(self, study: Study, experiment: Experiment, stored: Iterable[StoredRun]) -> None:
        self._study, self._experiment = study, experiment
        own = (run for run in stored if run.data.tags.get("study") == study.description.id)
        self._runs = {run.data.tags["teacher"]: run for run in own if "teacher" in run.data.tags}
        self._done = {
            name
            for name, run in self._runs.items()
            if run.info.status == "FINISHED" or run.info.lifecycle_stage == "deleted"
        }

    def update(self) -> None:
        trained = (
            t for t in self._study.trials if t.recipe.needs_teacher and not t.recipe.teacher.path
        )
        teachers = {f"{t.compared or ''} {t.sample.graph.teacher.identity}": t for t in trained}
        for name in teachers.keys() - self._done:
            with suppress(FileNotFoundError):  # it has not been trained yet
                self._log(name, teachers[name])

    def _log(self, name: str, trial: Trial) -> None:
        study, graph, workspace = self._study, trial.sample.graph, self._study.workspace(trial)
        if not (scores := study.store.read_record(workspace.key(graph.teacher_scores))):
            return
        curve = read_json(study.store.get(workspace.key(graph.teacher)) / STATE_FILE)["curve"]
        schedule = graph.teacher.trajectory.schedule
        tags = {"study": study.description.id, "role": "teacher", "teacher": name}
        stored = self._runs.get(name) or self._experiment.new_run("the teacher", tags, schedule)
        run = Run(self._experiment, stored)
        run.log_params(dict(flattened({"teacher": trial.recipe.resolved()["teacher"]})))
        run.log_dataset(trial.recipe.data, workspace.dataset.key)
        run.log_metrics(schedule, curve, {"teacher_bleu": scores["bleu"]})
        self._experiment.client.set_terminated(run.id)
        self._done.add(name)
