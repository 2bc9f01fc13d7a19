"""How each kind of artefact is made, once its inputs exist."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, singledispatch

from safetensors.torch import load_file, save
from torch import Tensor

from trainers.config.recipe import HUGGING_FACE_TEACHER_MESSAGE, TEACHER_SIZE_MESSAGE
from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.data.identification import detect_wrong_language
from trainers.data.language_codes import Languages
from trainers.data.vocabulary import EOS
from trainers.decoding.methods import Beam
from trainers.decoding.sequences import Tokens
from trainers.errors import TrainingError
from trainers.lexicon import universal_lexicon
from trainers.model.config import LEXICON_PREFIX
from trainers.model.lexicon import Lexicon
from trainers.model.transformer import Transformer, new_transformer
from trainers.pipeline import evaluation
from trainers.pipeline.artefact import Artefact, Workspace
from trainers.pipeline.models import (
    Annotations,
    Average,
    Distillation,
    DistilledPart,
    ExternalTeacher,
    Student,
    TrainedModel,
    UniversalLexicon,
)
from trainers.pipeline.scores import Latency, Scores, TeacherScores
from trainers.progress import CurvePoint, Progress, ProgressCallback
from trainers.training.batches import BatchLoader, MixedTargetsLoader, PretrainingLoader, StepLoader
from trainers.training.checkpoints import WEIGHTS_FILE, publish_weights
from trainers.training.distributed import ProcessGroup
from trainers.training.loop import Trainer, Validation
from trainers.training.runtime import Runtime
from trainers.training.stepper_cache import cached_stepper

DISTIL_CHUNK = 5000
TEACHER_CHECK_SENTENCES = 24


@dataclass(frozen=True)
class BuildContext:
    """The store, progress reporter and process group that an artefact is built with."""

    workspace: Workspace
    watch: ProgressCallback
    group: ProcessGroup
    keep: Collection[int]
    """More of the student's steps to checkpoint, where other runs will part from it."""


@singledispatch
def build(artefact: Artefact, worker: BuildContext) -> None:
    raise NotImplementedError(f"{artefact.name} has no builder")


@build.register
def train(model: TrainedModel, worker: BuildContext) -> None:
    is_teacher = model.name == "teacher"
    validation = evaluation.teacher_validation(model, worker.workspace) if is_teacher else None
    with _trainer(model, worker, validation) as trainer:
        trainer.train(model.training_spec.steps, _branch_points(model), model.name, worker.watch)
        trainer.publish_model()


@build.register
def train_student(student: Student, worker: BuildContext) -> None:
    keep = {*_branch_points(student), *worker.keep, *student.averaged_steps[1:]}
    with _trainer(student, worker, evaluation.validation(student, worker.workspace)) as trainer:
        trainer.train(student.training_spec.steps, keep, student.name, worker.watch)
        trainer.publish_model()


def advance(student: Student, until: int, worker: BuildContext) -> list[CurvePoint]:
    """Leave a checkpoint at step `until`, and return the curve so far."""
    keep = {*_branch_points(student), *worker.keep, until}
    with _trainer(student, worker, evaluation.validation(student, worker.workspace)) as trainer:
        trainer.train(until, keep, student.name, worker.watch)
        trainer.drop_interim()
    return trainer.curve


@build.register
def distil_part(part: DistilledPart, worker: BuildContext) -> None:
    workspace, teacher = worker.workspace, part.whole.teacher
    dataset, translator = workspace.dataset, evaluation.teacher_translator(teacher, workspace)
    training, vocab_size = teacher.training_spec.training, len(dataset.vocabulary)
    config = teacher.as_teacher(workspace).config or teacher.training_spec.model
    runtime = Runtime.choose(config, training, vocab_size)
    all_sources = part.sources(workspace)

    def translate(sources: Sequence[Tokens]) -> Sequence[Tokens]:
        with runtime.autocast():
            return translator.translate_tokens(sources, Beam(part.whole.beam))

    if isinstance(teacher, ExternalTeacher):
        check_teacher(partial(worker.group.map, translate), dataset, teacher.languages)

    def pairs() -> Iterator[tuple[Tokens, Tokens]]:
        for start in range(0, len(all_sources), DISTIL_CHUNK):
            worker.watch(Progress(part.name, start, len(all_sources)))
            sources = all_sources[start : start + DISTIL_CHUNK]
            targets = worker.group.map(translate, sources)
            for source, target in zip(sources, targets, strict=True):
                yield source, [*target[: dataset.max_length - 1], EOS]
        worker.watch(Progress(part.name, len(all_sources), len(all_sources)))

    distilled = [*pairs()]
    if worker.group.is_main:
        workspace.store.publish(workspace.key(part), lambda folder: write_corpus(folder, distilled))


@build.register
def join_parts(whole: Distillation, worker: BuildContext) -> None:
    workspace, store = worker.workspace, worker.workspace.store

    def pairs() -> Iterator[tuple[Tokens, Tokens]]:
        for part in whole.parts(workspace):
            corpus = Corpus(store.get(workspace.key(part)))
            for pair in range(len(corpus)):
                yield corpus.sentence(pair, SOURCE), corpus.sentence(pair, TARGET)

    store.publish(workspace.key(whole), lambda folder: write_corpus(folder, pairs()))


@build.register
def annotate(annotations: Annotations, worker: BuildContext) -> None:
    workspace = worker.workspace
    corpus = annotations.corpus.open(workspace)
    worker.watch(Progress(annotations.name, 0, len(corpus)))
    pairs = ((numbers, ()) for numbers in annotations.annotator.annotate(corpus))
    workspace.store.publish(workspace.key(annotations), lambda folder: write_corpus(folder, pairs))
    worker.watch(Progress(annotations.name, len(corpus), len(corpus)))


@build.register
def average(mean: Average, worker: BuildContext) -> None:
    workspace, steps = worker.workspace, mean.student.averaged_steps
    total = load_file(mean.student.file(workspace))
    with _trainer(mean.student, worker) as trainer:
        for step in reversed(steps[1:]):
            trainer.train(step, (), mean.name, worker.watch)  # only loads, unless it is gone
            for name, weights in trainer.model.named_parameters():
                total[name] = total[name] + weights.detach().cpu()
        learnt = {name: total[name] / len(steps) for name, _ in trainer.model.named_parameters()}
    _publish(mean, total | learnt, workspace)


@build.register
def make_lexicon(lexicon: UniversalLexicon, worker: BuildContext) -> None:
    worker.watch(Progress(lexicon.name, 0, 1))
    table = universal_lexicon(worker.workspace.dataset, lexicon.sources, lexicon.target)
    _publish(lexicon, table.state_dict(prefix=LEXICON_PREFIX), worker.workspace)
    worker.watch(Progress(lexicon.name, 1, 1))


@build.register
def score_teacher(scores: TeacherScores, worker: BuildContext) -> None:
    workspace = worker.workspace
    workspace.store.record(workspace.key(scores), lambda: evaluation.of_teacher(scores, workspace))


@build.register
def score_student(scores: Scores, worker: BuildContext) -> None:
    workspace = worker.workspace
    workspace.store.record(workspace.key(scores), lambda: evaluation.of_student(scores, workspace))


@build.register
def time_decoding(latency: Latency, worker: BuildContext) -> None:
    from trainers.pipeline.latency import milliseconds  # ONNX is slow to import

    workspace = worker.workspace
    workspace.store.record(
        workspace.key(latency), lambda: {"milliseconds": milliseconds(latency, workspace)}
    )


def _publish(artefact: Artefact, weights: dict[str, Tensor], workspace: Workspace) -> None:
    key, content = workspace.key(artefact), save(weights)
    publish_weights(workspace.store, key, lambda to: (to / WEIGHTS_FILE).write_bytes(content), {})


@contextmanager
def _trainer(
    trained: TrainedModel, worker: BuildContext, validation: Validation | None = None
) -> Iterator[Trainer]:
    workspace, training_spec, group = worker.workspace, trained.training_spec, worker.group
    checkpoints, batches = trained.checkpoints(workspace), _batches(trained, worker)
    with cached_stepper(_first_weights(trained, workspace), training_spec, group) as stepper:
        yield Trainer(checkpoints, batches, stepper, workspace.store, validation, group)


def _batches(trained: TrainedModel, worker: BuildContext) -> StepLoader:
    training_spec, corpora = trained.training_spec, trained.corpora(worker.workspace)
    if training_spec.pretraining:
        return PretrainingLoader(corpora, training_spec, worker.group)
    if training_spec.schedule.uses_targets("original"):
        return MixedTargetsLoader(
            corpora[0], worker.workspace.dataset.corpus, training_spec, worker.group
        )
    return BatchLoader(corpora[0], training_spec, worker.group)


def _first_weights(trained: TrainedModel, workspace: Workspace) -> Transformer:
    config, training = trained.training_spec.model, trained.training_spec.training
    start = trained.start
    if isinstance(start, ExternalTeacher):
        if not (theirs := start.as_teacher(workspace).config):
            raise TrainingError(f"{HUGGING_FACE_TEACHER_MESSAGE}.")
        if not config.can_start_from(theirs):
            raise TrainingError(f"{TEACHER_SIZE_MESSAGE}.")
    dataset = workspace.dataset
    model = new_transformer(config, len(dataset.vocabulary), dataset.source, training.seed)
    if isinstance(start, UniversalLexicon):
        model.lexicon = Lexicon.from_state_dict(load_file(start.file(workspace)))
    elif start:
        model.warm_start(load_file(start.file(workspace)))
    model.freeze_except(training.tune)
    return model


def _branch_points(model: TrainedModel) -> list[int]:
    """Where a recipe not yet thought of may want to go on from. Nothing follows a cool-down."""
    training_spec = model.training_spec
    return [
        s
        for s in training_spec.branch_points
        if s < training_spec.steps or s == training_spec.cooldown_start
    ]


def check_teacher(
    translate: Callable[[Sequence[Tokens]], Sequence[Tokens]],
    dataset: Dataset,
    languages: Languages,
) -> None:
    """Try an external teacher on a few sentences, before a whole corpus is distilled from it."""
    corpus, decode = dataset.corpus, dataset.vocabulary.decode
    pairs = corpus.strided_indices(TEACHER_CHECK_SENTENCES).tolist()
    sources, targets = ([corpus.sentence(p, side) for p in pairs] for side in (SOURCE, TARGET))
    lines, references = (decode([tokens[:-1] for tokens in side]) for side in (sources, targets))
    written = decode(translate(sources))
    if fault := diagnose_translations(written, lines, references, languages[1]):
        middle = len(lines) // 2
        raise TrainingError(
            f"The teacher of teacher.path {fault}, so it is not distilled. For "
            f"{lines[middle][:100]!r} it writes {written[middle][:100]!r}. Give a model that "
            f"translates {' into '.join(languages)}, with the teacher.prompt that it needs."
        )


def diagnose_translations(
    written: Sequence[str], sources: Sequence[str], references: Sequence[str], language: str
) -> str | None:
    """What is wrong with most of these translations, if anything."""

    def copies(lines: Sequence[str]) -> int:
        pairs = zip(lines, sources, strict=True)
        return sum(line.lower().split() == source.lower().split() for line, source in pairs)

    half = len(written) / 2
    if sum(not line.strip() for line in written) > half:
        return "writes nothing for most sentences"
    if copies(written) - copies(references) > half:
        return "copies its sources"
    other = detect_wrong_language(written, references, language)
    return other and f"writes {other}, and not {language}"
