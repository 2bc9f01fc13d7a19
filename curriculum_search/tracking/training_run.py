"""`train --mlflow`: one run, with the student's curve. If MLflow fails, training goes on."""

import logging
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from curriculum_search.space.sample import Sample, recipe_settings
from curriculum_search.tracking.background import Background
from curriculum_search.tracking.run import Experiment, Run
from trainers.files import name_of
from trainers.progress import Point, Progress

EXPERIMENT = "curriculum-search"
SCORES = ("valid_score", "valid_bleu", "valid_chrf", "teacher_bleu")

log = logging.getLogger(__name__)


class TrainingRun:
    def __init__(self, sample: Sample, out: Path, dataset: str) -> None:
        """`dataset` is the key of its corpus."""
        self._sample, self._out, self._dataset = sample, out, dataset
        self._name = name_of(sample.identity, dataset)  # by which a resumed `train` finds its run
        self._run: tuple[Experiment, Run] | None = None
        self._has_failed = False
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
            self._log({key: result[key] for key in SCORES}, "FINISHED")
        elif self._curve:
            self._log({}, "KILLED")

    def _log(self, scores: dict[str, float], status: str) -> None:
        try:
            experiment, run = self._run = self._run or self._connect()
            curve = (self._curve[step] for step in sorted(self._curve))
            run.log_metrics(self._sample.trajectory.schedule, curve, scores)
            if status != "RUNNING":
                experiment.client.set_terminated(run.id, status)
        except Exception as error:
            if not self._has_failed:
                reason = str(error).partition("\n")[0][:200]
                log.warning("MLflow failed (%s). The same command fills its run in later.", reason)
            self._run, self._has_failed = None, True

    def _connect(self) -> tuple[Experiment, Run]:
        experiment, schedule = Experiment(EXPERIMENT, self._out), self._sample.trajectory.schedule
        found = experiment.client.search_runs([experiment.id], f"tags.model = '{self._name}'")
        tags = {"model": self._name, "role": "train"}
        stored = found[0] if found else experiment.new_run(self._out.name, tags, schedule)
        experiment.client.update_run((run := Run(experiment, stored)).id, "RUNNING")
        run.log_params(recipe_settings(self._sample.recipe))
        run.log_dataset(self._sample.recipe.data, self._dataset)
        return experiment, run
