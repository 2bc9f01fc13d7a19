"""The artefacts that are models and their training corpora. No torch.

An artefact is a product of a recipe that is cached in the store. A `Workspace` is the prepared
dataset together with that store. An artefact's `key` is its address in the store, and hashes the
contents of its inputs. Its `fingerprint` hashes only the recipe, so it can be compared before any
data exists. A `digest` is the hash of a file's contents.
"""

from __future__ import annotations

import math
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

# Distillation is sharded into parts, so that workers can share it and a crash loses little.
PAIRS_PER_PART = 15_000
BYTES_PER_PART = 1 << 20
"""The size of a part of the monolingual text."""
LEXICON_VERSION = 1


class Weights(Artefact):
    """An artefact that holds a state dict."""

    def file(self, workspace: Workspace) -> Path:
        """Return the local path of the safetensors file."""
        return workspace.folder(self) / WEIGHTS_FILE

    def digest(self, workspace: Workspace) -> str:
        """Return the SHA-256 that was recorded for the safetensors file."""
        state = read_json(workspace.folder(self) / STATE_FILE)
        return str(state["digests"][WEIGHTS_FILE])


@dataclass(eq=False)
class UniversalLexicon(Weights):
    """The universal lexicon (Gu et al. 2018): each source word as a mixture of target tokens.

    Pre-training starts from this table, with all other weights random.
    """

    source_languages: tuple[str, ...]
    target_language: str
    learns_vectors: bool
    """Whether the word vectors are learnt from monolingual text, rather than supplied."""
    name = fingerprint = "lexicon"
    inputs = ()

    def require_libraries(self) -> None:
        if self.learns_vectors:
            require_extra("lexicon", "gensim", "Learning word vectors from data.monolingual")

    def key(self, workspace: Workspace) -> str:
        dataset = workspace.dataset
        corpora_digest = dataset.digest_with_vocabulary([dataset.corpus, *dataset.auxiliary])
        vectors_digest = dataset.digests["monolingual" if self.learns_vectors else "vectors"]
        languages = (self.source_languages, self.target_language)
        return (
            f"lexicons/{content_hash(LEXICON_VERSION, corpora_digest, vectors_digest, *languages)}"
        )


@dataclass(eq=False)
class ExternalStart(Weights):
    """Initial weights from the recipe's `start_from` folder, which were copied into the dataset.

    `role` says whose they are: "student" or "teacher".
    """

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
        """Return the weights' SHA-256, or a placeholder so that a job can report them missing."""
        return workspace.dataset.initial_weight_digests.get(self.role, "missing")


@dataclass(eq=False)
class TrainedModel(Weights):
    """A model that is trained as `training_spec` says. The teacher is a direct instance."""

    name: str
    training_spec: TrainingSpec
    start: TrainedModel | UniversalLexicon | ExternalStart | None
    """The weights to warm-start from. Any that it does not supply are random."""

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.start] if self.start else []

    @property
    def resources(self) -> Resources:
        return Resources(self.training_spec.steps, data_parallel=True)

    def corpora(self, workspace: Workspace) -> Sequence[Corpus]:
        """Return the corpora that the model trains on."""
        return [workspace.dataset.corpus]

    def as_teacher(self, workspace: Workspace) -> StoredTeacher:
        """Return a handle from which the finished model can be loaded as a teacher."""
        return NativeTeacher(self.file(workspace), self.training_spec.model)

    def checkpoints(self, workspace: Workspace) -> Checkpoints:
        """Return the store keys of the model's checkpoints, on the workspace's dataset."""
        dataset = workspace.dataset
        corpus_digest = dataset.digest_with_vocabulary(self.corpora(workspace))
        start_digest = self.start.digest(workspace) if self.start else ""
        return Checkpoints(self.training_spec, corpus_digest, start_digest, dataset.corpus.digest)

    def key(self, workspace: Workspace) -> str:
        return self.checkpoints(workspace).model_key

    def scratch_prefix(self, workspace: Workspace) -> str | None:
        return self.checkpoints(workspace).prefix

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for two models that would have the same key on any dataset."""
        return self.training_spec.hash_at(self._prefix, self.training_spec.steps)

    def shared_steps(self, other: TrainedModel) -> int:
        """Return how many initial training steps the two models have in common."""
        same_prefix = self._prefix == other._prefix
        return self.training_spec.shared_steps(other.training_spec) if same_prefix else 0

    @cached_property
    def _prefix(self) -> str:
        """The data-independent hash of the inputs and of the settings that apply from step 0."""
        start = self.start.fingerprint if self.start else ""
        return self.training_spec.prefix_hash(self._corpus_fingerprint, start)

    @property
    def _corpus_fingerprint(self) -> str:
        """The fingerprint of the training corpus; empty for the dataset's own."""
        return ""


@dataclass(eq=False)
class Pretrained(TrainedModel):
    """A model that is pre-trained on the auxiliary corpora, by multitask learning or MAML."""

    num_batches: int
    """The number of training batches, including those of MAML's inner steps."""

    @property
    def resources(self) -> Resources:
        return Resources(self.num_batches, data_parallel=True)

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
        """Return a handle to the Hugging Face model or native weights that the dataset holds."""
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
    """The corpus from sequence-level distillation (Kim and Rush 2016): the teacher's outputs."""

    teacher: TrainedModel
    beam: int
    monolingual_language: str | None = None
    """The language of any monolingual text to translate as well (Zhou and Keung 2020)."""
    name = "distilled corpus"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.teacher]

    def key(self, workspace: Workspace) -> str:
        dataset = workspace.dataset
        corpus_digest = dataset.digest_with_vocabulary([dataset.corpus])
        inputs = (self.teacher.digest(workspace), corpus_digest, dataset.max_length)
        optional = [dataset.digests["monolingual"]] if self.monolingual_language else []
        return f"distilled/{content_hash(NUMERICS_VERSION, inputs, self.beam, *optional)}"

    def parts(self, workspace: Workspace) -> Sequence[DistilledPart]:
        """Return the shards: those of the training corpus, then those of any monolingual text."""
        count = self.num_bitext_parts(workspace)
        if self.monolingual_language:
            path = workspace.dataset.monolingual_file(self.monolingual_language)
            count += math.ceil(path.stat().st_size / BYTES_PER_PART)
        return [DistilledPart(f"distil {index + 1}/{count}", self, index) for index in range(count)]

    def num_bitext_parts(self, workspace: Workspace) -> int:
        """Return the number of shards that cover the sources of the parallel training corpus."""
        return math.ceil(len(workspace.dataset.distillation_indices) / PAIRS_PER_PART)

    def scratch_prefix(self, workspace: Workspace) -> str:
        return "distilled-parts"


@dataclass(unsafe_hash=True)
class DistilledPart(Artefact):
    """One shard of a distilled corpus."""

    name: str
    distillation: Distillation
    index: int

    @property
    def inputs(self) -> Sequence[Artefact]:
        return self.distillation.inputs

    @property
    def resources(self) -> Resources:
        return Resources(data_parallel=True)

    def key(self, workspace: Workspace) -> str:
        corpus_hash = workspace.key(self.distillation).removeprefix("distilled/")
        return f"distilled-parts/{corpus_hash}-{self.index}"

    def sources(self, workspace: Workspace) -> list[list[int]]:
        """Return the token ids of the shard's source sentences.

        They are ordered by length, so that batches are full and their sentences end together.
        """
        from trainers.data.corpus import SOURCE

        dataset = workspace.dataset
        language = self.distillation.monolingual_language
        monolingual_index = self.index - self.distillation.num_bitext_parts(workspace)
        if language and monolingual_index >= 0:
            sentences = dataset.monolingual(
                language, monolingual_index * BYTES_PER_PART, BYTES_PER_PART
            )
            return sorted(sentences, key=len, reverse=True)
        start = self.index * PAIRS_PER_PART
        indices = dataset.distillation_indices[start : start + PAIRS_PER_PART]
        return [dataset.corpus.sentence(index, SOURCE) for index in indices.tolist()]


@dataclass(eq=False)
class StudentCorpus:
    """A student's training corpus: distilled by its teacher, distilled by the user, or original."""

    recipe: Recipe
    distillation: Distillation

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.distillation] if self.recipe.distils else []

    def open(self, workspace: Workspace) -> Corpus:
        dataset = workspace.dataset
        if self.recipe.distils:
            return dataset.corpus_in(workspace.folder(self.distillation))
        return dataset.distilled if self.recipe.targets == "distilled" else dataset.corpus

    @property
    def fingerprint(self) -> str:
        """A hash of the distillation settings; empty if the targets are the original ones."""
        if self.recipe.targets != "distilled":
            return ""
        distillation = self.distillation
        optional = [distillation.monolingual_language] if distillation.monolingual_language else []
        return content_hash(distillation.teacher.fingerprint, distillation.beam, *optional)


@dataclass(eq=False)
class Annotations(Artefact):
    """Labels that an objective needs for the student's source tokens, such as alignment counts."""

    name: str
    corpus: StudentCorpus
    annotator: Annotator
    plugin_digest: str | None
    """The hash of the objective's source code, if it comes from a plugin."""

    @property
    def inputs(self) -> Sequence[Artefact]:
        return self.corpus.inputs

    def require_libraries(self) -> None:
        self.annotator.require_libraries()

    def key(self, workspace: Workspace) -> str:
        version = self.plugin_digest or self.annotator.version
        return f"{self.name}/{content_hash(version, self.corpus.open(workspace).digest)}"

    def open(self, workspace: Workspace) -> Corpus:
        """Return the student's corpus with these labels attached."""
        annotations = workspace.dataset.corpus_in(workspace.folder(self))
        return self.corpus.open(workspace).annotated(annotations)


@dataclass(eq=False)
class Student(TrainedModel):
    """The model that follows the curriculum from autoregressive to parallel decoding."""

    recipe: Recipe
    corpus: StudentCorpus
    annotations: Annotations | None

    @property
    def inputs(self) -> Sequence[Artefact]:
        data_inputs = [self.annotations] if self.annotations else self.corpus.inputs
        return [*super().inputs, *data_inputs]

    @property
    def averaged_steps(self) -> list[int]:
        """The steps of the checkpoints that are averaged for decoding, latest first."""
        return self.training_spec.averaging_steps(self.recipe.decoding.average)

    def corpora(self, workspace: Workspace) -> Sequence[Corpus]:
        return [(self.annotations or self.corpus).open(workspace)]

    def length_ratio(self, workspace: Workspace) -> float:
        """Return the recipe's target-to-source length ratio, or else the corpus's."""
        return workspace.dataset.length_ratio(self.recipe.decoding.length_ratio)

    @property
    def _corpus_fingerprint(self) -> str:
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
