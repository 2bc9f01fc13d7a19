"""Teacher, distillation, student, scores. Each is taken from the store if it is there."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.data.settings import Split
from trainers.data.tokens import END
from trainers.decoding.sequences import Tokens
from trainers.decoding.translator import Beam, Method, Parallel, Translator
from trainers.files import name_of
from trainers.model.transformer import Transformer
from trainers.model.weights import load_transformer
from trainers.progress import Point, Progress, Watcher, unwatched
from trainers.recipe import Recipe
from trainers.runtime import Runtime
from trainers.scoring import Scorer
from trainers.store import Store
from trainers.training.artefacts import PAIRS_PER_PART, Artefacts
from trainers.training.checkpoints import WEIGHTS_FILE, find_intact, model_key
from trainers.training.loop import Trainer, Validation, curve_in
from trainers.training.team import ALONE, Team
from trainers.training.trajectory import Trajectory

DISTIL_CHUNK = 5000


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

    def train_teacher(self) -> None:
        if not self._recipe.teacher.path:
            self._finish("teacher", self.artefacts.teacher, self._dataset.corpus, None, ())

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
        student, corpus = self.artefacts.student, self.artefacts.student_corpus
        return self._finish("student", student, corpus, self._validation, keep)

    def advance_student(self, until: int, keep: Collection[int] = ()) -> list[Point]:
        """Leave a checkpoint at step `until`, and return the curve so far."""
        student = self.artefacts.student
        trainer = self._trainer(student, self.artefacts.student_corpus, self._validation)
        trainer.train(until, {*_branch_points(student), *keep, until}, "student", self._watch)
        trainer.drop_interim()
        return trainer.curve

    def probe(self, step: int, steps: int, keep: Collection[int] = ()) -> float:
        """The one-pass BLEU that the student would have if at `step` it had `steps` left, all N."""

        def measure() -> dict[str, object]:
            curve, probe = self.advance_student(step, keep), self.artefacts.probe(step, steps)
            trainer = self._trainer(probe, self.artefacts.student_corpus, None)
            trainer.train(probe.steps, (), "probe", self._watch)
            trainer.drop_interim()
            bleu = self._quick_bleu(trainer.model, self.artefacts.length_ratio, dedup=True)
            return {"bleu": bleu, "curve": curve}

        record = self._store.record(self.artefacts.probe_score_key(step, steps), measure)
        self._watch(Progress("student", step, self.artefacts.student.steps, record["curve"]))
        return float(record["bleu"])

    def score(self, split: Split = "valid") -> dict[str, Any]:
        """The finished student's scores and translations, with the recipe's decoding."""
        method = Parallel(self._recipe.decoding.npd, self._recipe.decoding.dedup)
        return self._score(self.artefacts.score_key(split), self.student_translator, method, split)

    def score_teacher(self, split: Split = "valid") -> dict[str, Any]:
        key, method = self.artefacts.teacher_score_key(split), Beam(self._recipe.teacher.beam)
        return self._score(key, self.teacher_translator, method, split)

    def student_translator(self) -> Translator:
        student = load_transformer(self.train_student() / WEIGHTS_FILE, self._recipe.model)
        teacher = self._teacher if self._recipe.decoding.npd > 1 else None
        return self._translator(student, self.artefacts.length_ratio, teacher)

    def teacher_translator(self) -> Translator:
        return self._translator(self._teacher, self._dataset.corpus.length_ratio)

    def _score(
        self, key: str, translator: Callable[[], Translator], method: Method, split: Split
    ) -> dict[str, Any]:
        def measure() -> dict[str, Any]:
            sources, references = self._dataset.held_out(split)
            translations = translator().translate(sources, method)
            scores = Scorer(references, self._dataset.bleu_tokenizer).scores(translations)
            return scores | {"translations": translations}

        return dict(self._store.record(key, measure))

    def _finish(
        self,
        task: str,
        trajectory: Trajectory,
        corpus: Corpus,
        validation: Validation | None,
        keep: Collection[int],
    ) -> Path:
        key, steps = model_key(trajectory), trajectory.steps
        if self._team.leaders(self._team.leads and bool(find_intact(self._store, key))):
            folder = self._store.get(key)
            self._watch(Progress(task, steps, steps, curve_in(folder, validation)))
            return folder
        trainer = self._trainer(trajectory, corpus, validation)
        trainer.train(steps, {*_branch_points(trajectory), *keep}, task, self._watch)
        trainer.publish_model()
        return self._store.get(key)

    def _trainer(self, path: Trajectory, corpus: Corpus, validation: Validation | None) -> Trainer:
        vocab_size = len(self._dataset.vocabulary)
        return Trainer(path, corpus, vocab_size, self._store, validation, self._team)

    @cached_property
    def _teacher(self) -> Transformer:
        artefacts = self.artefacts
        if not find_intact(self._store, model_key(artefacts.teacher)):
            self.train_teacher()
        return load_transformer(artefacts.teacher_weights, artefacts.teacher_size)

    @cached_property
    def _validation(self) -> Validation:
        """One pass and no `dedup`, whatever the recipe: trials that share steps share curves."""
        dataset, ratio = self._dataset, self.artefacts.length_ratio
        copy_mode = self._recipe.model.copy_mode
        name = name_of(dataset.digests["valid"], dataset.bleu_tokenizer, copy_mode, ratio)
        return Validation(lambda model: self._quick_bleu(model, ratio, dedup=False), name)

    @cached_property
    def _valid(self) -> tuple[list[str], Scorer]:
        sources, references = self._dataset.held_out("valid")
        return sources, Scorer(references, self._dataset.bleu_tokenizer)

    def _quick_bleu(self, model: Transformer, length_ratio: float, dedup: bool) -> float:
        """One pass over the validation set, in the precision of training."""
        (sources, scorer), recipe = self._valid, self._recipe
        runtime = Runtime.choose(recipe.model, recipe.training, len(self._dataset.vocabulary))
        # The layers may be compiled for training; decoding's shapes would have them compiled again.
        with runtime.autocast(), torch.compiler.set_stance("force_eager"):
            written = self._translator(model, length_ratio).translate(sources, Parallel(1, dedup))
        return scorer.bleu(written)

    def _translator(
        self, model: Transformer, length_ratio: float, teacher: Transformer | None = None
    ) -> Translator:
        dataset = self._dataset
        return Translator(model, dataset.vocabulary, length_ratio, dataset.max_length, teacher)


def _branch_points(trajectory: Trajectory) -> list[int]:
    """Where a recipe not yet thought of may want to go on from. Nothing follows a cool-down."""
    return [step for step in trajectory.turns if step <= trajectory.cooldown_start]
