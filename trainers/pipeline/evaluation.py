"""Translating held-out text with the graph's models, and scoring it."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch

from trainers.config.decoding import decoding_method
from trainers.curriculum.schedule import N
from trainers.data.dataset import Dataset
from trainers.decoding.assessment import evaluate_decoding
from trainers.decoding.methods import NAT, SAT, Beam
from trainers.decoding.npd import Teacher
from trainers.decoding.repeats import mergeable_tokens
from trainers.decoding.translator import Translator
from trainers.files import content_hash
from trainers.metrics import BLEU
from trainers.metrics.bootstrap import CorpusStatistics
from trainers.metrics.scoring import Scorer
from trainers.model.transformer import Transformer, load_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.models import Student, TrainedModel
from trainers.pipeline.scores import (
    DECODING_VERSION,
    MOST_VALIDATIONS,
    Scores,
    TeacherScores,
    validation_count,
)
from trainers.progress import CurvePoint
from trainers.training.loop import Validation
from trainers.training.runtime import Runtime, default_device
from trainers.training.valid_loss import ValidLoss


def teacher_translator(
    teacher: TrainedModel, workspace: Workspace, device: torch.device | None = None
) -> Teacher:
    dataset = workspace.dataset
    settings = dataset.vocabulary, dataset.corpus.length_ratio, dataset.max_length
    return teacher.as_teacher(workspace).open(*settings, device or default_device(), dataset.source)


def student_translator(scores: Scores, workspace: Workspace) -> Translator:
    student, weights = scores.student, scores.weights.file(workspace)
    model = load_transformer(weights, student.training_spec.model, default_device())
    teacher = teacher_translator(scores.rescorer, workspace) if scores.rescorer else None
    return _translator(model, workspace.dataset, student.length_ratio(workspace), teacher)


def of_teacher(scores: TeacherScores, workspace: Workspace) -> dict[str, Any]:
    dataset, translator = workspace.dataset, teacher_translator(scores.teacher, workspace)
    return evaluate_decoding(
        translator, Beam(scores.beam), *dataset.held_out(scores.split), dataset.bleu_tokenizer
    )


def of_student(scores: Scores, workspace: Workspace) -> dict[str, Any]:
    dataset, translator = workspace.dataset, student_translator(scores, workspace)
    method = decoding_method(scores.student.recipe)
    sources, references = dataset.held_out(scores.split)
    record = evaluate_decoding(translator, method, sources, references, dataset.bleu_tokenizer)
    if scores.metric is BLEU:
        return record
    # The resampled scores are kept too, so that a verdict never has to run a plugin.
    texts = sources, record["translations"], references
    measured = CorpusStatistics(scores.metric, dataset.bleu_tokenizer, *texts)
    return record | {"score": measured.score(), "resampled": measured.resampled()}


def validation(student: Student, workspace: Workspace) -> Validation:
    """The plainest decoding at the recipe's k, since trials that share steps share curves."""
    dataset, training_spec, k = workspace.dataset, student.training_spec, student.recipe.decoding.k
    settings = [
        dataset.bleu_tokenizer,
        training_spec.model.copy_mode,
        student.length_ratio(workspace),
    ]
    settings += [] if k == N else [k]
    scorer = cache(lambda: Scorer(dataset.held_out("valid")[1], dataset.bleu_tokenizer))

    loss = ValidLoss(training_spec, dataset)

    def measure(model: Transformer, step: int) -> CurvePoint:
        method = NAT(settings=student.recipe.registry.neutral_decoding)
        if training_spec.schedule.prefix(step).trains(N):
            method = replace(method, decoder=training_spec.objective.decode)
        written = _quickly_translated(model, student, method if k == N else SAT(k), workspace)
        return {"one_pass_bleu": scorer().bleu(written)} | loss(model, step)

    count = validation_count(
        training_spec.steps * training_spec.training.batch_tokens, dataset.valid_tokens
    )
    return Validation(
        measure, content_hash(DECODING_VERSION, dataset.digests["valid"], *settings), count
    )


def teacher_validation(teacher: TrainedModel, workspace: Workspace) -> Validation:
    dataset = workspace.dataset
    return Validation(
        ValidLoss(teacher.training_spec, dataset), dataset.digests["valid"], MOST_VALIDATIONS
    )


def _quickly_translated(
    model: Transformer, student: Student, method: NAT | SAT, workspace: Workspace
) -> list[str]:
    """The validation set, in the precision of training."""
    dataset, training_spec = workspace.dataset, student.training_spec
    runtime = Runtime.choose(training_spec.model, training_spec.training, len(dataset.vocabulary))
    translator = _translator(model, dataset, student.length_ratio(workspace))
    # The layers may be compiled for training; decoding's shapes would have them compiled again.
    with runtime.autocast(), torch.compiler.set_stance("force_eager"):
        return translator.translate(dataset.held_out("valid")[0], method)


def _translator(
    model: Transformer, dataset: Dataset, length_ratio: float, teacher: Teacher | None = None
) -> Translator:
    mergeable = mergeable_tokens(dataset.vocabulary.pieces(), set(dataset.repeatable_tokens))
    settings = dataset.vocabulary, length_ratio, dataset.max_length
    return Translator(model, *settings, teacher, mergeable=mergeable, source=dataset.source)
