"""The artefacts that are weights: pre-training, teacher, student, and an average. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from trainers.caching import cached_property
from trainers.config.recipe import Recipe
from trainers.config.upgrade import upgrade_model_config
from trainers.environment import require_extra
from trainers.errors import TrainingError
from trainers.files import content_hash, read_json
from trainers.model.config import ModelConfig
from trainers.objectives.base import Annotator
from trainers.pipeline.artefact import Artefact, Resources, Workspace
from trainers.teachers import TEACHER_WEIGHTS_FILE, HuggingFaceTeacher, NativeTeacher, StoredTeacher
from trainers.training.checkpoints import STATE_FILE, WEIGHTS_FILE, Checkpoints
from trainers.training.spec import NUMERICS_VERSION, TrainingSpec

if TYPE_CHECKING:
    from trainers.data.corpus import Corpus

PAIRS_PER_PART, BYTES_PER_PART = 15_000, 1 << 20
"""Distillation is done in parts, so that workers can share it and a crash loses little."""
LEXICON_VERSION = 1


class Weights(Artefact):
    def file(self, workspace: Workspace) -> Path:
        return workspace.store.get(workspace.key(self)) / WEIGHTS_FILE

    def digest(self, workspace: Workspace) -> str:
        state = read_json(workspace.store.get(workspace.key(self)) / STATE_FILE)
        return str(state["digests"][WEIGHTS_FILE])


@dataclass(eq=False)
class UniversalLexicon(Weights):
    """The mixtures of the source languages' words. Pre-training starts from these weights alone."""

    sources: tuple[str, ...]
    target: str
    is_learnt: bool
    """Whether the word vectors come from monolingual text."""
    name = fingerprint = "lexicon"
    inputs = ()

    def require_libraries(self) -> None:
        if self.is_learnt:
            require_extra("lexicon", "gensim", "Learning word vectors from data.monolingual")

    def key(self, workspace: Workspace) -> str:
        dataset = workspace.dataset
        corpora = dataset.digest_with_vocabulary([dataset.corpus, *dataset.auxiliary])
        words = dataset.digests["monolingual" if self.is_learnt else "vectors"]
        return (
            f"lexicons/{content_hash(LEXICON_VERSION, corpora, words, self.sources, self.target)}"
        )


@dataclass(eq=False)
class ExternalStart(Weights):
    """The student or the teacher of `start_from`, which was copied into the dataset."""

    role: str
    name = "start"
    inputs = ()

    @property
    def fingerprint(self) -> str:
        return f"given {self.role}"

    def key(self, workspace: Workspace) -> str:
        return workspace.dataset.key

    def is_intact(self, workspace: Workspace) -> bool:
        return True

    def file(self, workspace: Workspace) -> Path:
        if self.role not in workspace.dataset.initial_weight_digests:
            raise TrainingError(
                f"The study was begun without the {self.role} of start_from. Choose another --out, "
                "and take over its trials with --from."
            )
        return workspace.dataset.start_file(self.role)

    def digest(self, workspace: Workspace) -> str:
        """Weights that the dataset lacks have a name too, so that a job can report them missing."""
        return workspace.dataset.initial_weight_digests.get(self.role, "missing")


@dataclass(eq=False)
class TrainedModel(Weights):
    name: str
    training_spec: TrainingSpec
    start: TrainedModel | UniversalLexicon | ExternalStart | None
    """The weights that it starts from. Any others are random."""

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.start] if self.start else []

    @property
    def resources(self) -> Resources:
        return Resources(self.training_spec.steps, data_parallel=True)

    def corpora(self, workspace: Workspace) -> Sequence[Corpus]:
        return [workspace.dataset.corpus]

    def as_teacher(self, workspace: Workspace) -> StoredTeacher:
        return NativeTeacher(self.file(workspace), self.training_spec.model)

    def checkpoints(self, workspace: Workspace) -> Checkpoints:
        corpus = workspace.dataset.digest_with_vocabulary(self.corpora(workspace))
        start = self.start.digest(workspace) if self.start else ""
        return Checkpoints(self.training_spec, corpus, start, workspace.dataset.corpus.digest)

    def key(self, workspace: Workspace) -> str:
        return self.checkpoints(workspace).model_key

    def scratch_prefix(self, workspace: Workspace) -> str | None:
        return self.checkpoints(workspace).prefix

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models that would have one key on any data. It is never a key itself."""
        return self.training_spec.hash_at(self._prefix, self.training_spec.steps)

    def shared_steps(self, other: TrainedModel) -> int:
        """How many first steps the two have in common."""
        same_prefix = self._prefix == other._prefix
        return self.training_spec.shared_steps(other.training_spec) if same_prefix else 0

    @cached_property
    def _prefix(self) -> str:
        start = self.start.fingerprint if self.start else ""
        return self.training_spec.checkpoint_prefix(self._corpus_identity, start)

    @property
    def _corpus_identity(self) -> str:
        return ""


@dataclass(eq=False)
class Pretrained(TrainedModel):
    batches: int

    @property
    def resources(self) -> Resources:
        return Resources(self.batches, data_parallel=True)

    def corpora(self, workspace: Workspace) -> Sequence[Corpus]:
        return workspace.dataset.auxiliary


@dataclass(eq=False)
class ExternalTeacher(TrainedModel):
    """The teacher of `teacher.path`, which was copied into the dataset and is never trained."""

    prompt: str | None
    languages: tuple[str, str]

    @property
    def resources(self) -> Resources:
        return Resources()

    def as_teacher(self, workspace: Workspace) -> StoredTeacher:
        dataset = workspace.dataset
        if dataset.hugging_face_files:
            return HuggingFaceTeacher(dataset.hugging_face_files, self.prompt, self.languages)
        config = ModelConfig.model_validate(upgrade_model_config(dataset.teacher_config))
        return NativeTeacher(self.file(workspace), config)

    def key(self, workspace: Workspace) -> str:
        return workspace.dataset.key

    def is_intact(self, workspace: Workspace) -> bool:
        return True

    def file(self, workspace: Workspace) -> Path:
        return workspace.dataset.folder / TEACHER_WEIGHTS_FILE

    def digest(self, workspace: Workspace) -> str:
        return workspace.dataset.digests["teacher"]


@dataclass(eq=False)
class Distillation(Artefact):
    """Sequence-level distillation (Kim and Rush 2016): the teacher writes the targets."""

    teacher: TrainedModel
    beam: int
    monolingual: str | None = None
    """The language of more text for it to translate (Zhou and Keung 2020)."""
    name = "distilled corpus"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.teacher]

    def key(self, workspace: Workspace) -> str:
        dataset = workspace.dataset
        corpus = dataset.digest_with_vocabulary([dataset.corpus])
        inputs = self.teacher.digest(workspace), corpus, dataset.max_length
        more = [dataset.digests["monolingual"]] if self.monolingual else []
        return f"distilled/{content_hash(NUMERICS_VERSION, inputs, self.beam, *more)}"

    def parts(self, workspace: Workspace) -> Sequence[DistilledPart]:
        dataset = workspace.dataset
        count = self.parallel_parts(workspace)
        if self.monolingual:
            count += -(-dataset.monolingual_file(self.monolingual).stat().st_size // BYTES_PER_PART)
        return [DistilledPart(f"distil {n + 1}/{count}", self, n) for n in range(count)]

    def parallel_parts(self, workspace: Workspace) -> int:
        """How many of the first parts have the training corpus's sources."""
        return -(-len(workspace.dataset.distillation_indices) // PAIRS_PER_PART)

    def scratch_prefix(self, workspace: Workspace) -> str:
        return "distilled-parts"


@dataclass(unsafe_hash=True)
class DistilledPart(Artefact):
    name: str
    whole: Distillation
    number: int

    @property
    def inputs(self) -> Sequence[Artefact]:
        return self.whole.inputs

    @property
    def resources(self) -> Resources:
        return Resources(data_parallel=True)

    def key(self, workspace: Workspace) -> str:
        name = workspace.key(self.whole).removeprefix("distilled/")
        return f"distilled-parts/{name}-{self.number}"

    def sources(self, workspace: Workspace) -> list[list[int]]:
        """By length, so that batches are full and their sentences end together."""
        from trainers.data.corpus import SOURCE

        dataset, language = workspace.dataset, self.whole.monolingual
        number = self.number - self.whole.parallel_parts(workspace)
        if language and number >= 0:
            found = dataset.monolingual(language, number * BYTES_PER_PART, BYTES_PER_PART)
            return sorted(found, key=len, reverse=True)
        pairs = dataset.distillation_indices[self.number * PAIRS_PER_PART :][:PAIRS_PER_PART]
        return [dataset.corpus.sentence(pair, SOURCE) for pair in pairs.tolist()]


@dataclass(eq=False)
class StudentCorpus:
    """The pairs that a student learns: its teacher's, the user's distilled ones, or the real."""

    recipe: Recipe
    distillation: Distillation

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.distillation] if self.recipe.distils else []

    def open(self, workspace: Workspace) -> Corpus:
        dataset = workspace.dataset
        if self.recipe.distils:
            return dataset.corpus_in(workspace.store.get(workspace.key(self.distillation)))
        return dataset.distilled if self.recipe.targets == "distilled" else dataset.corpus

    @property
    def fingerprint(self) -> str:
        teacher, beam = self.distillation.teacher, self.distillation.beam
        more = [language] if (language := self.distillation.monolingual) else []
        return (
            content_hash(teacher.fingerprint, beam, *more)
            if self.recipe.targets == "distilled"
            else ""
        )


@dataclass(eq=False)
class Annotations(Artefact):
    """What an objective's annotator makes of a student's corpus."""

    name: str
    corpus: StudentCorpus
    annotator: Annotator
    plugin_digest: str | None

    @property
    def inputs(self) -> Sequence[Artefact]:
        return self.corpus.inputs

    def require_libraries(self) -> None:
        self.annotator.require_libraries()

    def key(self, workspace: Workspace) -> str:
        version = self.plugin_digest or self.annotator.version
        return f"{self.name}/{content_hash(version, self.corpus.open(workspace).digest)}"

    def open(self, workspace: Workspace) -> Corpus:
        annotations = workspace.dataset.corpus_in(workspace.store.get(workspace.key(self)))
        return self.corpus.open(workspace).annotated(annotations)


@dataclass(eq=False)
class Student(TrainedModel):
    recipe: Recipe
    corpus: StudentCorpus
    annotations: Annotations | None

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [*super().inputs, *([self.annotations] if self.annotations else self.corpus.inputs)]

    @property
    def averaged_steps(self) -> list[int]:
        return self.training_spec.last_steps(self.recipe.decoding.average)

    def corpora(self, workspace: Workspace) -> Sequence[Corpus]:
        return [(self.annotations or self.corpus).open(workspace)]

    def length_ratio(self, workspace: Workspace) -> float:
        return workspace.dataset.length_ratio(self.recipe.decoding.length_ratio)

    @property
    def _corpus_identity(self) -> str:
        return self.corpus.fingerprint


@dataclass(eq=False)
class Average(Weights):
    """The mean of the student's last few checkpoints."""

    student: Student
    name = "average"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.student]

    def key(self, workspace: Workspace) -> str:
        return f"models/{content_hash(workspace.key(self.student), self.student.averaged_steps)}"
