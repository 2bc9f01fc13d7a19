"""Pre-training, teacher, distillation, student, scores. Each is from the store if it is there."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import load_file, save

from trainers.curriculum.schedule import N
from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.data.tokens import END
from trainers.decoding.assessment import assess
from trainers.decoding.sequences import Tokens
from trainers.decoding.translator import Beam, Method, Parallel, Translator
from trainers.errors import TrainingError
from trainers.files import name_of
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.progress import Point, Progress, Watcher, unwatched
from trainers.recipe import OTHER_SIZE, Recipe
from trainers.runtime import Runtime
from trainers.scoring import Scorer
from trainers.store import Store
from trainers.training.artefacts import PAIRS_PER_PART, Artefacts
from trainers.training.batches import Batches
from trainers.training.checkpoints import (
    WEIGHTS_FILE,
    family_key,
    find_intact,
    model_key,
    publish_checked,
)
from trainers.training.helpers import HelperBatches
from trainers.training.loop import Trainer, Validation, curve_in
from trainers.training.team import ALONE, Team
from trainers.training.trajectory import Trajectory

DISTIL_CHUNK = 5000

Role = Literal["pretrain", "teacher", "student"]


class Pipeline:
    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        store: Store,
        watch: Watcher = unwatched,
        team: Team = ALONE,
    ) -> None:
        self.artefacts = Artefacts(recipe, dataset, store)
        self._recipe, self._dataset, self._store = recipe, dataset, store
        self._watch, self._team = watch, team

    def make_inputs(self, hold: Callable[[str], None] = lambda _: None) -> None:
        """All that the student needs. `hold` is told in time what to keep from `clean`."""
        for path in self.artefacts.pretrainings:
            hold(family_key(path))
            self.pretrain(path)
        if self._recipe.trains_teacher:
            hold(family_key(self.artefacts.teacher))
            self.train_teacher()
        if self._recipe.distils:
            hold("distilled-parts")
            self.distil()

    def pretrain(self, path: Trajectory) -> None:
        """One of `artefacts.pretrainings`. The others' names wait for these."""
        self._finish("pretrain", path)

    def train_teacher(self) -> None:
        if not self._recipe.teacher.path:
            self._finish("teacher", self.artefacts.teacher)

    def distil(self) -> None:
        """Sequence-level distillation (Kim and Rush 2016): the teacher writes the targets."""
        key, parts = self.artefacts.distilled_key, self.artefacts.part_keys
        if self._team.leaders(self._store.has(key)):
            return
        for part in range(self._team.rank, len(parts), self._team.size):
            self.distil_part(part)
        self._team.wait()

        def pairs() -> Iterator[tuple[Tokens, Tokens]]:
            for part in (Corpus(self._store.get(part_key)) for part_key in parts):
                for pair in range(len(part)):
                    yield part.sentence(pair, SOURCE), part.sentence(pair, TARGET)

        if self._team.leads:
            self._store.ensure(key, lambda folder: write_corpus(folder, pairs()))
        self._team.wait()

    def distil_part(self, part: int) -> None:
        corpus, teacher = self._dataset.corpus, self._recipe.teacher
        # By length, so that batches are full and their sentences end together.
        order = corpus.longest_first[part * PAIRS_PER_PART :][:PAIRS_PER_PART].tolist()
        task = f"distil {part + 1}/{len(self.artefacts.part_keys)}"

        def pairs() -> Iterator[tuple[Tokens, Tokens]]:
            translator = self.teacher_translator()
            size = self.artefacts.teacher_size
            runtime = Runtime.choose(size, teacher.training, len(translator.vocabulary))
            for start in range(0, len(order), DISTIL_CHUNK):
                self._watch(Progress(task, start, len(order)))
                sources = [corpus.sentence(p, SOURCE) for p in order[start : start + DISTIL_CHUNK]]
                with runtime.autocast():
                    targets = translator.translate_tokens(sources, Beam(teacher.beam))
                for source, target in zip(sources, targets, strict=True):
                    yield source, [*target[: self._dataset.max_length - 1], END]
            self._watch(Progress(task, len(order), len(order)))

        self._store.ensure(self.artefacts.part_keys[part], lambda to: write_corpus(to, pairs()))

    def train_student(self, keep: Collection[int] = ()) -> Path:
        """Train to the end. `keep` names more steps to checkpoint, where other runs will part."""
        keep = {*keep, *self.artefacts.averaged_steps[1:]}
        return self._finish("student", self.artefacts.student, self._validation, keep)

    def final_weights(self) -> Path:
        """The finished student's, or the mean of its last few checkpoints'."""
        last, key = self.train_student() / WEIGHTS_FILE, self.artefacts.final_key

        def write_mean(folder: Path) -> None:
            total, steps = load_file(last), self.artefacts.averaged_steps
            trainer = self._trainer("student", self.artefacts.student)
            for step in reversed(steps[1:]):
                trainer.train(step, (), "average", self._watch)  # only loads, unless it is gone
                for name, weights in trainer.model.state_dict().items():
                    total[name] = total[name] + weights.cpu()
            mean = {name: weights / len(steps) for name, weights in total.items()}
            (folder / WEIGHTS_FILE).write_bytes(save(mean))

        if not find_intact(self._store, key):
            publish_checked(self._store, key, write_mean, {})
        return self._store.get(key) / WEIGHTS_FILE

    def advance_student(self, until: int, keep: Collection[int] = ()) -> list[Point]:
        """Leave a checkpoint at step `until`, and return the curve so far."""
        student = self.artefacts.student
        trainer = self._trainer("student", student, self._validation)
        trainer.train(until, {*_branch_points(student), *keep, until}, "student", self._watch)
        trainer.drop_interim()
        return trainer.curve

    def probe(self, step: int, steps: int, keep: Collection[int] = ()) -> float:
        """The one-pass BLEU that the student would have if at `step` it had `steps` left, all N."""

        def measure() -> dict[str, object]:
            curve, probe = self.advance_student(step, keep), self.artefacts.probe(step, steps)
            trainer = self._trainer("student", probe)
            trainer.train(probe.steps, (), "probe", self._watch)
            trainer.drop_interim()
            bleu = self._quick_bleu(trainer.model, replace(self._one_pass, dedup=True))
            return {"bleu": bleu, "curve": curve}

        record = self._store.record(self.artefacts.probe_score_key(step, steps), measure)
        self._watch(Progress("student", step, self.artefacts.student.steps, record["curve"]))
        return float(record["bleu"])

    def score(self, split: Split = "valid") -> dict[str, Any]:
        """The finished student's scores and translations, with the recipe's decoding."""
        method = Parallel.of(self._recipe)
        return self._score(self.artefacts.score_key(split), self.student_translator, method, split)

    def score_teacher(self, split: Split = "valid") -> dict[str, Any]:
        key, method = self.artefacts.teacher_score_key(split), Beam(self._recipe.teacher.beam)
        return self._score(key, self.teacher_translator, method, split)

    def student_translator(self) -> Translator:
        student = load_transformer(self.final_weights(), self._recipe.model)
        teacher = self._teacher if self._recipe.decoding.npd > 1 else None
        return self._translator(student, self.artefacts.length_ratio, teacher)

    def teacher_translator(self) -> Translator:
        return self._translator(self._teacher, self._dataset.corpus.length_ratio)

    def _score(
        self, key: str, translator: Callable[[], Translator], method: Method, split: Split
    ) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            sources, references = self._dataset.held_out(split)
            return assess(translator(), method, sources, references, self._dataset.bleu_tokenizer)

        return dict(self._store.record(key, measure))

    def _finish(
        self,
        role: Role,
        path: Trajectory,
        validation: Validation | None = None,
        keep: Collection[int] = (),
    ) -> Path:
        key, steps = model_key(path), path.steps
        if self._team.leaders(self._team.leads and bool(find_intact(self._store, key))):
            folder = self._store.get(key)
            self._watch(Progress(role, steps, steps, curve_in(folder, validation)))
            return folder
        trainer = self._trainer(role, path, validation)
        trainer.train(steps, {*_branch_points(path), *keep}, role, self._watch)
        trainer.publish_model()
        return self._store.get(key)

    def _trainer(
        self, role: Role, path: Trajectory, validation: Validation | None = None
    ) -> Trainer:
        dataset, team = self._dataset, self._team
        batches: Batches | HelperBatches
        if role == "pretrain":
            batches = HelperBatches(dataset.helpers, path, team)
        else:
            corpus = dataset.corpus if role == "teacher" else self.artefacts.student_corpus
            batches = Batches(corpus, path.model, path.training, path.objective, team)
        start = self._first_weights(role, path) if path.start else None
        return Trainer(path, batches, len(dataset.vocabulary), self._store, validation, team, start)

    def _first_weights(self, role: Role, path: Trajectory) -> Path:
        if role == "teacher" or not self._recipe.curriculum.start_from_teacher:
            pretraining = self.artefacts.pretraining_for(path.model)
            return self._finish("pretrain", pretraining) / WEIGHTS_FILE
        if path.model.shape != self.artefacts.teacher_size.shape:
            raise TrainingError(f"{OTHER_SIZE}.")
        return self._teacher_weights()

    def _teacher_weights(self) -> Path:
        if not find_intact(self._store, model_key(self.artefacts.teacher)):
            self.train_teacher()
        return self.artefacts.teacher_weights

    @cached_property
    def _teacher(self) -> Transformer:
        return load_transformer(self._teacher_weights(), self.artefacts.teacher_size)

    @property
    def _one_pass(self) -> Parallel:
        return Parallel(upsample=self.artefacts.student.objective.upsample)

    @cached_property
    def _validation(self) -> Validation:
        """One pass and no `dedup`, whatever the recipe: trials that share steps share curves."""
        dataset, ratio = self._dataset, self.artefacts.length_ratio
        copy_mode = self._recipe.model.copy_mode
        name = name_of(dataset.digests["valid"], dataset.bleu_tokenizer, copy_mode, ratio)

        def one_pass_bleu(model: Transformer, step: int) -> float:
            has_objective = self.artefacts.student.schedule.prefix(step).trains(N)
            return self._quick_bleu(model, self._one_pass if has_objective else Parallel())

        return Validation(one_pass_bleu, name)

    @cached_property
    def _valid(self) -> tuple[list[str], Scorer]:
        sources, references = self._dataset.held_out("valid")
        return sources, Scorer(references, self._dataset.bleu_tokenizer)

    def _quick_bleu(self, model: Transformer, method: Parallel) -> float:
        """One pass over the validation set, in the precision of training."""
        (sources, scorer), recipe = self._valid, self._recipe
        runtime = Runtime.choose(recipe.model, recipe.training, len(self._dataset.vocabulary))
        # The layers may be compiled for training; decoding's shapes would have them compiled again.
        with runtime.autocast(), torch.compiler.set_stance("force_eager"):
            written = self._translator(model, self.artefacts.length_ratio).translate(
                sources, method
            )
        return scorer.bleu(written)

    def _translator(
        self, model: Transformer, length_ratio: float, teacher: Transformer | None = None
    ) -> Translator:
        dataset = self._dataset
        return Translator(model, dataset.vocabulary, length_ratio, dataset.max_length, teacher)


def _branch_points(trajectory: Trajectory) -> list[int]:
    """Where a recipe not yet thought of may want to go on from. Nothing follows a cool-down."""
    return [step for step in trajectory.turns if step <= trajectory.cooldown_start]
