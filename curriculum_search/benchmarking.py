"""The speed benchmark: scoring and timing systems as in Table 4 of Liu et al. (2020).

The systems are the autoregressive teacher and the contenders: the trials in the study's final
comparison. A recipe is one run's configuration, and its k is the number of tokens decoded at once,
where N is the whole sentence. NPD is noisy parallel decoding, in which the teacher rescores several
candidates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from curriculum_search.policy.baselines import PAPER_NPD
from curriculum_search.study.display import short_name
from curriculum_search.study.study import Study
from curriculum_search.study.trial import Trial
from curriculum_search.verdict.leads import RunsByContender
from curriculum_search.verdict.speed_results import (
    SpeedResults,
    SystemResult,
)
from trainers.config.decoding import decoding_method
from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import N
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.decoding.assessment import Speed, measure_decoding_speeds
from trainers.decoding.methods import Beam, Method
from trainers.decoding.text import TextTranslator
from trainers.pipeline.evaluation import student_translator, teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import TeacherScores
from trainers.progress import Progress, ProgressCallback
from trainers.training.runtime import default_device

REFINEMENT_PASSES = 1, 2, 5, 10, "adaptive"


@dataclass(frozen=True)
class System:
    """One row of the benchmark: a model with a decoding method."""

    name: str
    translator: TextTranslator
    method: Method
    records: Sequence[dict[str, Any]]
    """The system's scores on the test set, one record for each seed."""

    def result(self, speed: Speed) -> SystemResult:
        """Return the system's mean scores over seeds, with its measured speed."""
        bleu, chrf = (
            fmean(record[metric] for record in self.records) for metric in ("bleu", "chrf")
        )
        return SystemResult(self.name, bleu, chrf, *speed)


@dataclass(frozen=True)
class SpeedBenchmarkRunner:
    """A benchmark of the teacher and each contender in `runs`, on one test split."""

    study: Study
    runs: RunsByContender
    best: Trial
    split: Split
    on_progress: ProgressCallback

    @property
    def _dataset(self) -> Dataset:
        return self.study.dataset_of(self.best)

    def run(self) -> SpeedResults:
        """Score and time every system on this machine."""
        num_threads = self.study.search.cpus_per_trial
        torch.set_num_threads(num_threads)
        systems = list(self._teacher_systems())
        winner_index = len(systems)
        contenders = dict.fromkeys([self.best, *self.runs])
        self.on_progress(Progress("contenders", 0, len(contenders)))
        for num_done, trial in enumerate(contenders, 1):
            systems += self._contender_systems(trial)
            self.on_progress(Progress("contenders", num_done, len(contenders)))
        sources, _ = self._dataset.held_out(self.split)
        speeds = measure_decoding_speeds(
            [(system.translator, system.method) for system in systems], sources
        )
        rows = [system.result(speed) for system, speed in zip(systems, speeds, strict=True)]
        device = default_device()
        device_name = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{num_threads} CPU thread(s)"
        )
        return SpeedResults(self.split, device_name, rows, winner_index)

    def _teacher_systems(self) -> Iterator[System]:
        """Yield the best trial's teacher, if it has one, with beam search and greedy decoding."""
        recipe = self.best.recipe
        pipeline = self._pipeline(recipe)
        if not recipe.needs_teacher:
            return
        teacher = pipeline.graph.teacher
        for beam in dict.fromkeys([recipe.teacher.beam, 1]):
            record = pipeline.record(TeacherScores(teacher, beam, self.split))
            translator = teacher_translator(teacher, pipeline.workspace)
            yield System(f"the teacher, {_beam_label(beam)}", translator, Beam(beam), [record])

    def _contender_systems(self, trial: Trial) -> Iterator[System]:
        """Yield a contender with its recipe's decoding, and then with each alternative."""
        runs = self.runs[trial]
        for overrides in ({}, *self._decoding_overrides(trial)):
            pipelines = [
                self._pipeline(_with_decoding(run.recipe, overrides), trial) for run in runs
            ]
            if overrides:
                records = [pipeline.score(self.split) for pipeline in pipelines]
            else:  # reuse the reported test scores, even if an older decoder produced them
                records = [self.study.test_scores(run, self.split) for run in runs]
            recipe = pipelines[0].graph.recipe
            yield System(
                f"{short_name(trial)}, {_decoding_label(recipe)}",
                _load_student(pipelines[0]),
                decoding_method(recipe),
                records,
            )

    def _decoding_overrides(self, trial: Trial) -> Iterator[dict[str, Any]]:
        """Yield the alternative decoding settings: with NPD if the recipe lacks it, else without.

        A winner with iterative refinement also gets one for each number of passes, as in Lee,
        Mansimov and Cho (2018).
        """
        recipe = trial.recipe
        if trial == self.best and recipe.has_effect("decoding.iterations"):
            variants = ({"npd": 1, "iterations": passes} for passes in REFINEMENT_PASSES)
            current = {"npd": recipe.candidates, "iterations": recipe.iterations}
            yield from (variant for variant in variants if variant != current)
            if recipe.candidates > 1:
                return
        if recipe.decoding.k == N and recipe.needs_teacher:
            yield {"npd": 1 if recipe.candidates > 1 else PAPER_NPD}

    def _pipeline(self, recipe: Recipe, trial: Trial | None = None) -> Pipeline:
        """Return the pipeline that trains `recipe` on the dataset of `trial`, or of the best."""
        dataset = self.study.dataset_of(trial or self.best)
        return Pipeline(recipe, dataset, self.study.store, self.on_progress)


def _load_student(pipeline: Pipeline) -> TextTranslator:
    """Return a translator for the pipeline's student, training it unless it is in the store."""
    pipeline.make(*pipeline.graph.scores.inputs)
    return student_translator(pipeline.graph.scores, pipeline.workspace)


def _with_decoding(recipe: Recipe, overrides: dict[str, object]) -> Recipe:
    return recipe.model_copy(update={"decoding": recipe.decoding.model_copy(update=overrides)})


def _beam_label(beam: int) -> str:
    return "greedy" if beam == 1 else f"beam {beam}"


def _decoding_label(recipe: Recipe) -> str:
    """Return a short name for the recipe's decoding method, such as "NPD 9" or "one pass"."""
    if recipe.decoding.k != N:
        beam = f", beam {recipe.beam}" if recipe.beam > 1 else ""
        return f"k = {recipe.decoding.k}{beam}"
    if recipe.candidates > 1:
        return f"NPD {recipe.candidates}"
    if recipe.iterations == "adaptive":
        return "refined adaptively"
    return "one pass" if recipe.iterations == 1 else f"{recipe.iterations} passes"
