"""Where in the store each thing that a recipe needs is, or will be. No torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trainers.curriculum.schedule import N, Schedule
from trainers.data.corpus import Corpus
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.data.vocabulary import VOCABULARY_FILE
from trainers.files import digest_of, name_of, read_json
from trainers.model_files import TEACHER
from trainers.recipe import Model, Recipe
from trainers.store import Store
from trainers.training.checkpoints import STATE_FILE, WEIGHTS_FILE, model_key
from trainers.training.trajectory import NUMERICS_VERSION, Trajectory

PAIRS_PER_PART = 15_000
"""Distillation is done in parts, so that workers can share it and a crash loses little."""


@dataclass(frozen=True)
class Artefacts:
    """Names cover their inputs' contents, so each is known only once the one before exists."""

    recipe: Recipe
    dataset: Dataset
    store: Store

    @cached_property
    def pretrainings(self) -> list[Trajectory]:
        paths = Trajectory.pretrainings(self.recipe)
        return [self._on(path, *self.dataset.helpers) for path in paths]

    def pretraining_for(self, size: Model) -> Trajectory:
        return next(path for path in self.pretrainings if path.model.shape == size.shape)

    @cached_property
    def teacher(self) -> Trajectory:
        teacher = self._on(Trajectory.of_teacher(self.recipe), self.dataset.corpus)
        return replace(teacher, start=teacher.start and self._start_digest(teacher.model))

    @property
    def teacher_size(self) -> Model:
        return self.dataset.teacher_size or self.recipe.teacher.model

    @property
    def teacher_weights(self) -> Path:
        if self.recipe.teacher.path:
            return self.dataset.folder / TEACHER
        return self.store.get(model_key(self.teacher)) / WEIGHTS_FILE

    @property
    def teacher_keys(self) -> list[str]:
        """What there is once the teacher is ready: its model if it is ours to train, its score."""
        trained = [] if self.recipe.teacher.path else [model_key(self.teacher)]
        return [*trained, self.teacher_score_key("valid")]

    @cached_property
    def teacher_digest(self) -> str:
        if self.recipe.teacher.path:
            return self.dataset.digests["teacher"]
        return self._digest(self.teacher)

    @cached_property
    def distilled_key(self) -> str:
        inputs = self.teacher_digest, self.teacher.corpus, self.dataset.max_length
        return f"distilled/{name_of(NUMERICS_VERSION, inputs, self.recipe.teacher.beam)}"

    @property
    def part_keys(self) -> list[str]:
        parts = -(-len(self.dataset.corpus) // PAIRS_PER_PART)
        name = self.distilled_key.removeprefix("distilled/")
        return [f"distilled-parts/{name}-{part}" for part in range(parts)]

    @cached_property
    def student_corpus(self) -> Corpus:
        if self.recipe.distils:
            return Corpus(self.store.get(self.distilled_key))
        return self.dataset.distilled if self.recipe.training.distillation else self.dataset.corpus

    @cached_property
    def student(self) -> Trajectory:
        student = self._on(Trajectory.of_student(self.recipe), self.student_corpus)
        if self.recipe.curriculum.start_from_teacher:
            return replace(student, start=self.teacher_digest)
        return replace(student, start=student.start and self._start_digest(student.model))

    @property
    def averaged_steps(self) -> list[int]:
        return self.student.last_steps(self.recipe.decoding.average)

    @property
    def final_key(self) -> str:
        """Of the weights that are decoded with."""
        steps, last = self.averaged_steps, model_key(self.student)
        return last if len(steps) == 1 else f"models/{name_of(last, steps)}"

    def probe(self, step: int, steps: int) -> Trajectory:
        """The student up to `step`, then `steps` of the task N with the rate cooling to zero."""
        spans = self.student.schedule.prefix(step).spans()
        schedule = Schedule.of([*spans, (steps, [N])])
        objective = self.student.objective
        if objective.glance_steps[0] >= step:  # so that trials that have not parted share it
            objective = replace(objective, glance_steps=(step, step + steps))
        return replace(self.student, schedule=schedule, cooldown_start=step, objective=objective)

    @property
    def length_ratio(self) -> float:
        ratio = self.recipe.decoding.length_ratio
        return self.dataset.corpus.length_ratio if ratio == "auto" else ratio

    def score_key(self, split: Split) -> str:
        decoding = self.recipe.decoding
        teacher = self.teacher_digest if decoding.npd > 1 else None
        how = decoding.npd, decoding.dedup, self.length_ratio, teacher
        options = self.recipe.decoding_options
        return self._score_key(self.student, split, (*how, *options.items()))

    def teacher_score_key(self, split: Split) -> str:
        how = "beam", self.recipe.teacher.beam
        given = (self.teacher_digest,) if self.recipe.teacher.path else ()
        return self._score_key(self.teacher, split, how + given)

    def probe_score_key(self, step: int, steps: int) -> str:
        return self._score_key(self.probe(step, steps), "valid", ("probe", self.length_ratio))

    def _score_key(self, model: Trajectory, split: Split, how: object) -> str:
        data = self.dataset.digests[split], self.dataset.bleu_tokenizer, self.dataset.max_length
        return f"scores/{name_of(model.name, model.model.copy_mode, data, how)}"

    def _start_digest(self, size: Model) -> str:
        return self._digest(self.pretraining_for(size))

    def _digest(self, finished: Trajectory) -> str:
        state = read_json(self.store.get(model_key(finished)) / STATE_FILE)
        return str(state["digests"][WEIGHTS_FILE])

    def _on(self, trajectory: Trajectory, *corpora: Corpus) -> Trajectory:
        vocabulary = digest_of(self.dataset.folder / VOCABULARY_FILE)
        return trajectory.on(name_of(vocabulary, *(corpus.digest for corpus in corpora)))
