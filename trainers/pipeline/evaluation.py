"""Translating held-out text with the teacher and the student, and scoring it.

A `Workspace` is the prepared dataset together with the store that holds the trained models.
`Scores` and `TeacherScores` specify an evaluation: the model, its decoding and the split.
"""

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
from trainers.metrics import BLEU, Metric
from trainers.metrics.bootstrap import CorpusStatistics
from trainers.metrics.scoring import Scorer
from trainers.model.transformer import Transformer, load_transformer
from trainers.pipeline.artefact import Workspace
from trainers.pipeline.models import Student, TrainedModel
from trainers.pipeline.scores import (
    DECODING_VERSION,
    MAX_VALIDATIONS,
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
    """Load the teacher from the store, ready to translate and to rescore candidates."""
    dataset = workspace.dataset
    return teacher.as_teacher(workspace).open(
        dataset.vocabulary,
        dataset.corpus.length_ratio,
        dataset.max_length,
        device or default_device(),
        dataset.source,
    )


def student_translator(scores: Scores, workspace: Workspace) -> Translator:
    """Load the student that `scores` evaluates, with its rescoring teacher if it has one."""
    student = scores.student
    model = load_transformer(
        scores.weights.file(workspace), student.training_spec.model, default_device()
    )
    teacher = teacher_translator(scores.rescorer, workspace) if scores.rescorer else None
    return _make_translator(model, workspace.dataset, student.length_ratio(workspace), teacher)


def evaluate_teacher(scores: TeacherScores, workspace: Workspace) -> dict[str, Any]:
    """Return the teacher's beam-search translations of a held-out split, and their scores."""
    dataset = workspace.dataset
    translator = teacher_translator(scores.teacher, workspace)
    sources, references = dataset.held_out(scores.split)
    return evaluate_decoding(
        translator, Beam(scores.beam), sources, references, dataset.bleu_tokenizer
    )


def evaluate_student(scores: Scores, workspace: Workspace) -> dict[str, Any]:
    """Return the student's translations of a held-out split, and their scores.

    A metric other than BLEU adds its `score` and its bootstrap resamples, so that significance
    tests never have to run a plugin's metric.
    """
    dataset = workspace.dataset
    translator = student_translator(scores, workspace)
    method = decoding_method(scores.student.recipe)
    sources, references = dataset.held_out(scores.split)
    record = evaluate_decoding(translator, method, sources, references, dataset.bleu_tokenizer)
    if scores.metric is BLEU:
        return record
    statistics = CorpusStatistics(
        scores.metric, dataset.bleu_tokenizer, sources, record["translations"], references
    )
    return record | {"score": statistics.score(), "resampled": statistics.resampled()}


def student_validation(
    student: Student, workspace: Workspace, metric: type[Metric] = BLEU
) -> Validation:
    """Return the validation for the student's training curve: BLEU and the validation loss.

    It decodes k tokens at a time (all at once for k = N) without the recipe's other decoding
    options, because trials that share training steps also share their curves. A built-in
    `metric` is measured too. A plugin's is not, since it may cost more than the training.
    """
    dataset = workspace.dataset
    spec = student.training_spec
    k = student.recipe.decoding.k
    settings = [dataset.bleu_tokenizer, spec.model.copy_mode, student.length_ratio(workspace)]
    if k != N:
        settings.append(k)
    get_scorer = cache(lambda: Scorer(dataset.held_out("valid")[1], dataset.bleu_tokenizer))
    valid_loss = ValidLoss(spec, dataset)

    def evaluate(model: Transformer, step: int) -> CurvePoint:
        nat = NAT(settings=student.recipe.registry.neutral_decoding)
        if spec.schedule.prefix(step).trains(N):
            nat = replace(nat, decoder=spec.objective.decode)
        hypotheses = _translate_valid_set(model, student, nat if k == N else SAT(k), workspace)
        point = {"one_pass_bleu": get_scorer().bleu(hypotheses)}
        if metric is not BLEU and not metric.source_digest:
            sources, references = dataset.held_out("valid")
            statistics = CorpusStatistics(
                metric, dataset.bleu_tokenizer, sources, hypotheses, references
            )
            point[f"one_pass_{metric.name}"] = statistics.score()
        return point | valid_loss(model, step)

    count = validation_count(spec.steps * spec.training.batch_tokens, dataset.valid_tokens)
    fingerprint = content_hash(DECODING_VERSION, dataset.digests["valid"], *settings)
    return Validation(evaluate, fingerprint, count)


def teacher_validation(teacher: TrainedModel, workspace: Workspace) -> Validation:
    """Return the validation for the teacher's training curve: only the validation loss."""
    dataset = workspace.dataset
    return Validation(
        ValidLoss(teacher.training_spec, dataset), dataset.digests["valid"], MAX_VALIDATIONS
    )


def _translate_valid_set(
    model: Transformer, student: Student, method: NAT | SAT, workspace: Workspace
) -> list[str]:
    """Translate the validation set with a model in training: on a GPU, in half precision.

    A CPU decodes as fast in fp32, whereas in bf16 it would cache a kernel for every shape.
    """
    dataset = workspace.dataset
    spec = student.training_spec
    runtime = Runtime.choose(spec.model, spec.training, len(dataset.vocabulary))
    if runtime.device.type == "cpu":
        runtime = replace(runtime, precision="fp32")
    translator = _make_translator(model, dataset, student.length_ratio(workspace))
    # The layers may be compiled for training; decoding's shapes would have them compiled again.
    with runtime.autocast(), torch.compiler.set_stance("force_eager"):
        return translator.translate(dataset.held_out("valid")[0], method)


def _make_translator(
    model: Transformer, dataset: Dataset, length_ratio: float, teacher: Teacher | None = None
) -> Translator:
    """Wrap a student for decoding, with the tokens whose accidental repeats may be merged."""
    mergeable = mergeable_tokens(dataset.vocabulary.pieces(), set(dataset.repeatable_tokens))
    return Translator(
        model,
        dataset.vocabulary,
        length_ratio,
        dataset.max_length,
        teacher,
        mergeable=mergeable,
        source=dataset.source,
    )
