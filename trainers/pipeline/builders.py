"""The builder of each kind of artefact: a model, corpus or score that is cached in the store.

A `Workspace` is the prepared dataset together with that store, and gives each artefact's key.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, singledispatch

from safetensors.torch import load_file, save
from torch import Tensor

from trainers.config.recipe import HUGGING_FACE_TEACHER_MESSAGE, TEACHER_LAYERS_MESSAGE
from trainers.data.corpus import SOURCE, TARGET, Corpus, write_corpus
from trainers.data.dataset import Dataset
from trainers.data.identification import detect_wrong_language
from trainers.data.language_codes import Languages
from trainers.data.vocabulary import EOS
from trainers.decoding.methods import Beam
from trainers.decoding.sequences import Tokens
from trainers.errors import TrainingError
from trainers.lexicon import universal_lexicon
from trainers.metrics import BLEU, Metric
from trainers.model.config import LEXICON_PREFIX
from trainers.model.lexicon import Lexicon
from trainers.model.resizing import select_weights
from trainers.model.transformer import Transformer, dataset_transformer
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

DISTIL_CHUNK_SENTENCES = 5000
TEACHER_CHECK_SENTENCES = 24


@dataclass(frozen=True)
class BuildContext:
    """The dataset, store, progress callback and process group that an artefact is built with."""

    workspace: Workspace
    on_progress: ProgressCallback
    group: ProcessGroup
    save_steps: Collection[int]
    """Extra steps at which to checkpoint the student, because other runs will branch off there."""
    metric: type[Metric] = BLEU
    """The metric that the student's training curve has besides BLEU."""


@singledispatch
def build(artefact: Artefact, context: BuildContext) -> None:
    """Build an artefact whose inputs exist, and publish it to the store."""
    raise NotImplementedError(f"{artefact.name} has no builder")


@build.register
def train(model: TrainedModel, context: BuildContext) -> None:
    """Train the teacher or a pre-trained model to its last step. Only the teacher is validated."""
    is_teacher = model.name == "teacher"
    validation = evaluation.teacher_validation(model, context.workspace) if is_teacher else None
    with _open_trainer(model, context, validation) as trainer:
        trainer.train(
            model.training_spec.steps, _branch_points(model), model.name, context.on_progress
        )
        trainer.publish_model()


@build.register
def train_student(student: Student, context: BuildContext) -> None:
    """Train the student to its last step, saving the checkpoints for branching and averaging."""
    save_steps = {*_branch_points(student), *context.save_steps, *student.averaged_steps[1:]}
    with _open_trainer(student, context, _prepare_validation(student, context)) as trainer:
        trainer.train(student.training_spec.steps, save_steps, student.name, context.on_progress)
        trainer.publish_model()


def train_student_until(student: Student, until: int, context: BuildContext) -> list[CurvePoint]:
    """Train the student up to a checkpoint at step `until`, and return its curve so far."""
    save_steps = {*_branch_points(student), *context.save_steps, until}
    with _open_trainer(student, context, _prepare_validation(student, context)) as trainer:
        trainer.train(until, save_steps, student.name, context.on_progress)
        trainer.remove_interim_checkpoints()
    return trainer.curve


@build.register
def distil_part(part: DistilledPart, context: BuildContext) -> None:
    """Translate one shard of the sources with the teacher's beam search, and store the pairs."""
    workspace = context.workspace
    dataset = workspace.dataset
    teacher = part.distillation.teacher
    translator = evaluation.teacher_translator(teacher, workspace)
    config = teacher.as_teacher(workspace).config or teacher.training_spec.model
    runtime = Runtime.choose(config, teacher.training_spec.training, len(dataset.vocabulary))
    sources = part.sources(workspace)

    def translate(sentences: Sequence[Tokens]) -> Sequence[Tokens]:
        with runtime.autocast():
            return translator.translate_tokens(sentences, Beam(part.distillation.beam))

    if isinstance(teacher, ExternalTeacher):
        check_teacher(partial(context.group.map, translate), dataset, teacher.languages)

    pairs: list[tuple[Tokens, Tokens]] = []
    for start in range(0, len(sources), DISTIL_CHUNK_SENTENCES):
        context.on_progress(Progress(part.name, start, len(sources)))
        chunk = sources[start : start + DISTIL_CHUNK_SENTENCES]
        for source, target in zip(chunk, context.group.map(translate, chunk), strict=True):
            pairs.append((source, [*target[: dataset.max_length - 1], EOS]))
    context.on_progress(Progress(part.name, len(sources), len(sources)))
    if context.group.is_main:
        workspace.store.publish(workspace.key(part), lambda folder: write_corpus(folder, pairs))


@build.register
def join_parts(distillation: Distillation, context: BuildContext) -> None:
    """Concatenate the distilled shards into one corpus."""
    workspace = context.workspace

    def pairs() -> Iterator[tuple[Tokens, Tokens]]:
        for part in distillation.parts(workspace):
            corpus = Corpus(workspace.folder(part))
            for index in range(len(corpus)):
                yield corpus.sentence(index, SOURCE), corpus.sentence(index, TARGET)

    workspace.store.publish(
        workspace.key(distillation), lambda folder: write_corpus(folder, pairs())
    )


@build.register
def annotate(annotations: Annotations, context: BuildContext) -> None:
    """Compute an objective's labels for each source token, such as alignment counts.

    They are stored as the source side of a corpus with empty targets.
    """
    workspace = context.workspace
    corpus = annotations.corpus.open(workspace)
    context.on_progress(Progress(annotations.name, 0, len(corpus)))
    pairs = ((labels, ()) for labels in annotations.annotator.annotate(corpus))
    workspace.store.publish(workspace.key(annotations), lambda folder: write_corpus(folder, pairs))
    context.on_progress(Progress(annotations.name, len(corpus), len(corpus)))


@build.register
def average_checkpoints(average: Average, context: BuildContext) -> None:
    """Average the parameters of the student's last checkpoints. Buffers keep their final values."""
    steps = average.student.averaged_steps
    state_dict = load_file(average.student.file(context.workspace))
    with _open_trainer(average.student, context) as trainer:
        for step in reversed(steps[1:]):
            # This only loads the step's checkpoint, unless that has been deleted.
            trainer.train(step, (), average.name, context.on_progress)
            for name, parameter in trainer.model.named_parameters():
                state_dict[name] = state_dict[name] + parameter.detach().cpu()
        means = {
            name: state_dict[name] / len(steps) for name, _ in trainer.model.named_parameters()
        }
    _publish_state_dict(average, state_dict | means, context.workspace)


@build.register
def make_lexicon(lexicon: UniversalLexicon, context: BuildContext) -> None:
    """Build the universal lexicon, which maps each source word to a mixture of target tokens."""
    context.on_progress(Progress(lexicon.name, 0, 1))
    table = universal_lexicon(
        context.workspace.dataset, lexicon.source_languages, lexicon.target_language
    )
    _publish_state_dict(lexicon, table.state_dict(prefix=LEXICON_PREFIX), context.workspace)
    context.on_progress(Progress(lexicon.name, 1, 1))


@build.register
def score_teacher(scores: TeacherScores, context: BuildContext) -> None:
    workspace = context.workspace
    workspace.store.record(
        workspace.key(scores), lambda: evaluation.evaluate_teacher(scores, workspace)
    )


@build.register
def score_student(scores: Scores, context: BuildContext) -> None:
    workspace = context.workspace
    workspace.store.record(
        workspace.key(scores), lambda: evaluation.evaluate_student(scores, workspace)
    )


@build.register
def time_decoding(latency: Latency, context: BuildContext) -> None:
    from trainers.pipeline.latency import measure_speed  # ONNX is slow to import

    workspace = context.workspace
    workspace.store.record(workspace.key(latency), lambda: measure_speed(latency, workspace))


def _publish_state_dict(
    artefact: Artefact, state_dict: dict[str, Tensor], workspace: Workspace
) -> None:
    key = workspace.key(artefact)
    content = save(state_dict)
    publish_weights(
        workspace.store, key, lambda folder: (folder / WEIGHTS_FILE).write_bytes(content), {}
    )


def _prepare_validation(student: Student, context: BuildContext) -> Validation:
    """Return the student's validation, after measuring the corpus profile that it translates with.

    That takes hundreds of megabytes for a moment, which would otherwise add to training's peak.
    """
    dataset = context.workspace.dataset
    if dataset.source.is_text and context.group.is_main:
        _ = dataset.profile
    return evaluation.student_validation(student, context.workspace, context.metric)


@contextmanager
def _open_trainer(
    artefact: TrainedModel, context: BuildContext, validation: Validation | None = None
) -> Iterator[Trainer]:
    """Yield a trainer for a model at step 0, reusing an earlier job's CUDA graphs if possible."""
    workspace = context.workspace
    checkpoints = artefact.checkpoints(workspace)
    loader = _make_loader(artefact, context)
    with cached_stepper(
        _initial_model(artefact, workspace), artefact.training_spec, context.group
    ) as stepper:
        yield Trainer(checkpoints, loader, stepper, workspace.store, validation, context.group)


def _make_loader(artefact: TrainedModel, context: BuildContext) -> StepLoader:
    """Return the data loader for pre-training, for mixed kinds of target, or for one corpus."""
    spec = artefact.training_spec
    corpora = artefact.corpora(context.workspace)
    if spec.pretraining:
        return PretrainingLoader(corpora, spec, context.group)
    dataset = context.workspace.dataset
    loader = partial(BatchLoader, spec=spec, group=context.group, vocabulary=dataset.vocabulary)
    if spec.schedule.uses_targets("original"):
        return MixedTargetsLoader(loader(corpora[0]), loader(dataset.corpus), spec.schedule)
    return loader(corpora[0])


def _initial_model(artefact: TrainedModel, workspace: Workspace) -> Transformer:
    """Return the model at step 0: seeded, warm-started from `artefact.start`, and partly frozen."""
    spec = artefact.training_spec
    start = artefact.start
    dataset = workspace.dataset
    model = dataset_transformer(spec.model, dataset, spec.training.seed)
    if isinstance(start, UniversalLexicon):
        model.lexicon = Lexicon.from_state_dict(load_file(start.file(workspace)))
    elif isinstance(start, TrainedModel):
        model.warm_start(_fitted_weights(start, model, workspace))
    elif start:
        model.warm_start(load_file(start.file(workspace)))
    model.freeze_except(spec.training.tune)
    return model


def _fitted_weights(
    start: TrainedModel, model: Transformer, workspace: Workspace
) -> dict[str, Tensor]:
    """Return a teacher's or a pre-trained model's weights, resized if `model` needs that."""
    config = start.as_teacher(workspace).config
    if not config:
        raise TrainingError(f"{HUGGING_FACE_TEACHER_MESSAGE}.")
    if not model.config.can_start_from(config):
        raise TrainingError(f"{TEACHER_LAYERS_MESSAGE}.")
    weights = load_file(start.file(workspace))
    return select_weights(weights, config, model) if model.config.mismatch(config) else weights


def _branch_points(model: TrainedModel) -> list[int]:
    """Return the steps to checkpoint because a future run may continue from them.

    The last step counts only without a learning-rate cool-down, which no run continues from.
    """
    spec = model.training_spec
    return [step for step in spec.branch_points if step < spec.steps or step == spec.cooldown_start]


def check_teacher(
    translate: Callable[[Sequence[Tokens]], Sequence[Tokens]],
    dataset: Dataset,
    languages: Languages,
) -> None:
    """Try an external teacher on a few sentences, before a whole corpus is distilled from it."""
    corpus = dataset.corpus
    decode = dataset.vocabulary.decode
    indices = corpus.strided_indices(TEACHER_CHECK_SENTENCES).tolist()
    source_ids = [corpus.sentence(index, SOURCE) for index in indices]
    sources = decode([ids[:-1] for ids in source_ids])  # without EOS
    references = decode([corpus.sentence(index, TARGET)[:-1] for index in indices])
    hypotheses = decode(translate(source_ids))
    problem = diagnose_translations(hypotheses, sources, references, languages[1])
    if problem:
        middle = len(sources) // 2
        raise TrainingError(
            f"The teacher of teacher.path {problem}, so it is not distilled. For "
            f"{sources[middle][:100]!r} it writes {hypotheses[middle][:100]!r}. Give a model that "
            f"translates {' into '.join(languages)}, with the teacher.prompt that it needs."
        )


def diagnose_translations(
    hypotheses: Sequence[str], sources: Sequence[str], references: Sequence[str], language: str
) -> str | None:
    """Return the problem if most hypotheses are empty, copied or not in the target `language`."""

    def count_copies(lines: Sequence[str]) -> int:
        pairs = zip(lines, sources, strict=True)
        return sum(line.lower().split() == source.lower().split() for line, source in pairs)

    half = len(hypotheses) / 2
    if sum(not line.strip() for line in hypotheses) > half:
        return "writes nothing for most sentences"
    if count_copies(hypotheses) - count_copies(references) > half:
        return "copies its sources"
    detected = detect_wrong_language(hypotheses, references, language)
    return f"writes {detected}, and not {language}" if detected else None
