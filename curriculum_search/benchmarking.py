"""Scoring and timing the systems of the paper's Table 4, on this machine."""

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
    SHALLOW_STUDENT,
    SpeedResults,
    SystemResult,
    load_speed_results,
)
from trainers.config.decoding import decoding_method
from trainers.config.recipe import Recipe
from trainers.curriculum.schedule import N
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.decoding.assessment import Speed, evaluate_decoding, measure_decoding_speeds
from trainers.decoding.methods import Beam, Method
from trainers.decoding.text import TextTranslator
from trainers.errors import InputError
from trainers.model.config import ModelConfig
from trainers.pipeline.evaluation import student_translator, teacher_translator
from trainers.pipeline.pipeline import Pipeline
from trainers.pipeline.scores import TeacherScores
from trainers.progress import Progress, ProgressCallback
from trainers.training.runtime import default_device
from trainers.training.throughput import StepTimer

TIMED_STEPS = 24
PASSES = 1, 2, 5, 10, "adaptive"


@dataclass(frozen=True)
class System:
    name: str
    translator: TextTranslator
    method: Method
    records: Sequence[dict[str, Any]]
    """Its scores on the test set, for each seed."""

    def row(self, speed: Speed) -> SystemResult:
        bleu, chrf = (fmean(own[name] for own in self.records) for name in ("bleu", "chrf"))
        return SystemResult(self.name, bleu, chrf, *speed)


@dataclass(frozen=True)
class SpeedBenchmarkRunner:
    """Scores and times the teacher and each contender in `runs` on one test set."""

    study: Study
    runs: RunsByContender
    best: Trial
    split: Split
    watch: ProgressCallback

    @property
    def _dataset(self) -> Dataset:
        return self.study.dataset_of(self.best)

    def run(self, with_shallow: bool) -> SpeedResults:
        """A one-layer student that has been asked for once stays, with the steps that it had."""
        torch.set_num_threads(threads := self.study.search.cpus_per_trial)
        steps = self._shallow_steps(with_shallow)
        systems = [*self._teacher(), *(self._shallow(steps) if steps else ())]
        winner, contenders = len(systems), dict.fromkeys([self.best, *self.runs])
        self.watch(Progress("contenders", 0, len(contenders)))
        for done, trial in enumerate(contenders, 1):
            systems += self._contender(trial)
            self.watch(Progress("contenders", done, len(contenders)))
        timed = measure_decoding_speeds(
            [(s.translator, s.method) for s in systems], self._dataset.held_out(self.split)[0]
        )
        rows = [own.row(speed) for own, speed in zip(systems, timed, strict=True)]
        device = default_device()
        name = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{threads} CPU thread(s)"
        )
        return SpeedResults(self.split, name, rows, winner, steps)

    def _teacher(self) -> Iterator[System]:
        recipe, pipeline = self.best.recipe, self._pipeline(self.best.recipe)
        if not recipe.needs_teacher:
            return
        teacher = pipeline.graph.teacher
        for beam in dict.fromkeys([recipe.teacher.beam, 1]):
            record = pipeline.record(TeacherScores(teacher, beam, self.split))
            translator = teacher_translator(teacher, pipeline.workspace)
            yield System(f"the teacher, {_beam_name(beam)}", translator, Beam(beam), [record])

    def _contender(self, trial: Trial) -> Iterator[System]:
        """As its recipe decodes, and then in the other ways."""
        runs = self.runs[trial]
        for changes in ({}, *self._other_decodings(trial)):
            pipelines = [self._pipeline(_decoded(run.recipe, changes), trial) for run in runs]
            if changes:
                records = [pipeline.score(self.split) for pipeline in pipelines]
            else:  # a system has one test score, even from an older decoder
                records = [self.study.test_scores(run, self.split) for run in runs]
            own = pipelines[0].graph.recipe
            yield System(
                f"{short_name(trial)}, {_way(own)}",
                _student(pipelines[0]),
                decoding_method(own),
                records,
            )

    def _other_decodings(self, trial: Trial) -> Iterator[dict[str, Any]]:
        """With NPD if it has none, or else without. A winner that refines has a row for each
        number of passes, as in Lee, Mansimov and Cho (2018)."""
        recipe = trial.recipe
        if trial == self.best and recipe.has_effect("decoding.iterations"):
            ways = ({"npd": 1, "iterations": passes} for passes in PASSES)
            own = {"npd": recipe.candidates, "iterations": recipe.iterations}
            yield from (way for way in ways if way != own)
            if recipe.candidates > 1:
                return
        if recipe.decoding.k == N and recipe.needs_teacher:
            yield {"npd": 1 if recipe.candidates > 1 else PAPER_NPD}

    def _shallow(self, steps: int) -> Iterator[System]:
        pipeline = self._pipeline(self._shallow_recipe(self.runs[self.best][0].recipe, steps))
        translator, dataset = _student(pipeline), self._dataset
        for beam in dict.fromkeys([self.best.recipe.teacher.beam, 1]):
            record = evaluate_decoding(
                translator, Beam(beam), *dataset.held_out(self.split), dataset.bleu_tokenizer
            )
            yield System(f"{SHALLOW_STUDENT}, {_beam_name(beam)}", translator, Beam(beam), [record])

    def _shallow_recipe(self, recipe: Recipe, steps: int) -> Recipe:
        return shallow_recipe(recipe, steps, self._teacher_to_start_from())

    def _teacher_to_start_from(self) -> ModelConfig | None:
        """Under `start_from`, the configuration of the study's teacher, if its weights are ours."""
        recipe = self.best.recipe
        if not recipe.start_from:
            return None
        if recipe.teacher.path:
            pipeline = self._pipeline(recipe)
            return pipeline.graph.teacher.as_teacher(pipeline.workspace).config
        return recipe.teacher.model if "teacher" in self._dataset.initial_weight_digests else None

    def _has_fair_shallow_start(self) -> bool:
        """A parallel decoder's weights would handicap an autoregressive student."""
        recipe = self.best.recipe
        return (
            not recipe.start_from or recipe.decoding.k == 1 or bool(self._teacher_to_start_from())
        )

    def _shallow_steps(self, is_asked: bool) -> int | None:
        if not self._has_fair_shallow_start():
            if is_asked:
                raise InputError(
                    "--shallow needs autoregressive weights to start from, and this study goes on "
                    "from start_from without a teacher of ours. Leave --shallow out."
                )
            return None
        before = load_speed_results(self.study, self.runs)
        if before and before.shallow_steps:
            return before.shallow_steps
        return self._equal_time_steps() if is_asked else None

    def _equal_time_steps(self) -> int:
        recipes = self.best.recipe, self._shallow_recipe(self.best.recipe, self.best.steps)
        training_specs = (self._pipeline(recipe).graph.student.training_spec for recipe in recipes)
        sides = [StepTimer(own, self._dataset, TIMED_STEPS) for own in training_specs]
        turns = [[side.run().seconds_per_step for side in sides] for _ in range(2)]
        winners, shallows = map(min, zip(*turns, strict=True))
        return max(round(self.best.steps * winners / shallows), 1)

    def _pipeline(self, recipe: Recipe, trial: Trial | None = None) -> Pipeline:
        dataset = self.study.dataset_of(trial or self.best)
        return Pipeline(recipe, dataset, self.study.store, self.watch)


class _RecipeFromTeacher(Recipe):
    """A recipe whose student starts from the teacher, and only the teacher from `start_from`."""

    @property
    def copies_teacher(self) -> bool:
        return True


def shallow_recipe(recipe: Recipe, steps: int, teacher: ModelConfig | None = None) -> Recipe:
    """An autoregressive student with one decoder layer (Kasai et al. 2021), on the same corpus.

    From trained weights it keeps their encoder. Otherwise its encoder gets the spare layers. Given
    the `teacher`'s configuration, it starts from the teacher in place of `start_from`'s student.
    """
    values = recipe.model_dump(by_alias=True)
    model = teacher or recipe.model
    encoder, decoder = model.depths
    is_warm_started = (
        recipe.curriculum.start_from_teacher or recipe.start_from or recipe.pretraining_batches
    )
    values["model"] = model.model_dump(by_alias=True) | {
        "encoder_layers": encoder if is_warm_started else encoder + decoder - 1,
        "decoder_layers": 1,
    }
    values["training"]["distillation"] = recipe.targets == "distilled"
    values["curriculum"] = {
        "total_steps": steps,
        "start_from_teacher": recipe.curriculum.start_from_teacher,
    }
    values["decoding"] = {"k": 1}
    kind = _RecipeFromTeacher if teacher else Recipe
    return kind.model_validate(values, context=recipe.registry)


def _student(pipeline: Pipeline) -> TextTranslator:
    pipeline.make(*pipeline.graph.scores.inputs)
    return student_translator(pipeline.graph.scores, pipeline.workspace)


def _decoded(recipe: Recipe, changes: dict[str, object]) -> Recipe:
    return recipe.model_copy(update={"decoding": recipe.decoding.model_copy(update=changes)})


def _beam_name(beam: int) -> str:
    return "greedy" if beam == 1 else f"beam {beam}"


def _way(recipe: Recipe) -> str:
    if recipe.decoding.k != N:
        return f"k = {recipe.decoding.k}"
    if recipe.candidates > 1:
        return f"NPD {recipe.candidates}"
    if recipe.iterations == "adaptive":
        return "refined adaptively"
    return "one pass" if recipe.iterations == 1 else f"{recipe.iterations} passes"
