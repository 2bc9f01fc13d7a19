"""The dependency graph of a recipe's artefacts: the models, corpora and scores that it produces.

`train`, `plan`, the job queue and the workers all walk it:

lexicon → pre-training → teacher → distilled corpus → annotations → student → average → scores
                            └→ teacher's scores
"""

from trainers.caching import cached_property
from trainers.config.decoding import active_decoding_options
from trainers.config.recipe import Recipe
from trainers.data.settings import Split
from trainers.files import content_hash
from trainers.metrics import BLEU, Metric
from trainers.model.config import ModelConfig
from trainers.pipeline.artefact import Artefact, Workspace, with_dependencies
from trainers.pipeline.models import (
    Annotations,
    Average,
    Distillation,
    ExternalStart,
    ExternalTeacher,
    Pretrained,
    Student,
    StudentCorpus,
    TrainedModel,
    UniversalLexicon,
    Weights,
)
from trainers.pipeline.scores import Latency, Scores, TeacherScores
from trainers.training.spec import TrainingSpec


class ArtefactGraph:
    """The artefacts of one recipe. They are only described here, and nothing is read or built.

    `recipe` is `original_recipe` with the settings that have no effect normalised.
    """

    def __init__(self, recipe: Recipe, metric: type[Metric] = BLEU) -> None:
        self.original_recipe = recipe
        self.recipe = recipe.effective()
        self.metric = metric
        self._pretrained_by_fingerprint: dict[str, Pretrained] = {}

    @cached_property
    def teacher(self) -> TrainedModel:
        """The autoregressive teacher, trained or external. It is described even if unused."""
        spec = TrainingSpec.for_teacher(self.recipe)
        if self.recipe.teacher.path:
            data = self.recipe.data_settings
            languages = (data.source, data.target)
            return ExternalTeacher("teacher", spec, None, self.recipe.teacher.prompt, languages)
        return TrainedModel("teacher", spec, self._initial_weights("teacher", spec.model))

    @cached_property
    def teacher_scores(self) -> TeacherScores:
        return TeacherScores(self.teacher, self.recipe.teacher.beam)

    @cached_property
    def student(self) -> Student:
        """The model that follows the curriculum, with its initial weights and training corpus."""
        recipe = self.recipe
        teacher = self.teacher
        start = teacher if recipe.copies_teacher else self._initial_weights("student", recipe.model)
        spec = TrainingSpec.for_student(recipe)
        distillation = Distillation(teacher, recipe.teacher.beam, recipe.monolingual_source)
        corpus = StudentCorpus(recipe, distillation)
        annotator = spec.objective.annotator
        annotations = None
        if annotator:
            annotations = Annotations(
                annotator.name, corpus, annotator, spec.objective.source_digest
            )
        return Student("student", spec, start, recipe, corpus, annotations)

    @cached_property
    def final_weights(self) -> Weights:
        """The weights to decode with: the student's last checkpoint, or an average of several."""
        return Average(self.student) if len(self.student.averaged_steps) > 1 else self.student

    @cached_property
    def scores(self) -> Scores:
        return self.scores_on("valid")

    def scores_on(self, split: Split) -> Scores:
        """Return the student's evaluation on a split. The teacher rescores any candidates."""
        rescorer = self.teacher if self.recipe.candidates > 1 else None
        return Scores(self.student, self.metric, split, self.final_weights, rescorer)

    def latency(self, int8: bool) -> Latency:
        """Return the student's speed when it is deployed, quantised if `int8`."""
        return Latency(self.student, self.scores.rescorer, int8)

    @cached_property
    def prerequisites(self) -> list[Artefact]:
        """The artefacts to build before the student, in order. Trials share most of them."""
        teacher = [self.teacher_scores] if self.recipe.needs_teacher else []
        return with_dependencies([*teacher, *self.student.inputs])

    def find(self, name: str, workspace: Workspace) -> Artefact:
        """Return the artefact or shard called `name`. The shards depend on the workspace's data."""
        artefacts = [*self.prerequisites, self.scores, self.latency(False), self.latency(True)]
        parts = [part for artefact in artefacts for part in artefact.parts(workspace)]
        return next(artefact for artefact in (*artefacts, *parts) if artefact.name == name)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for recipes that give the same translations, however spelt."""
        return self.fingerprint_with_decoding(self.recipe)

    def fingerprint_with_decoding(self, recipe: Recipe) -> str:
        """Return the hash of this graph's student together with `recipe`'s decoding settings."""
        rescorer = self.teacher.fingerprint if recipe.candidates > 1 else None
        decoding = recipe.decoding.model_dump(include={"npd", "dedup", "length_ratio"})
        decoding |= active_decoding_options(recipe)
        copy_mode = recipe.model.copy_mode if recipe.has_effect("model.copy") else None
        return content_hash(self.student.fingerprint, copy_mode, decoding, rescorer)

    def _initial_weights(self, role: str, config: ModelConfig) -> ExternalStart | Pretrained | None:
        """Return what the "teacher" or "student" is warm-started from, if anything."""
        return ExternalStart(role) if self.recipe.start_from else self._pretrained(config)

    def _pretrained(self, config: ModelConfig) -> Pretrained | None:
        """Return the pre-trained model of this architecture, if the recipe pre-trains.

        The teacher and the student share one, unless their architectures differ.
        """
        num_batches = self.recipe.pretraining_batches
        if not num_batches:
            return None
        number = len(self._pretrained_by_fingerprint) + 1
        name = "pretrain" if number == 1 else f"pretrain {number}"
        spec = TrainingSpec.for_pretraining(self.recipe, config)
        model = Pretrained(name, spec, self._lexicon, num_batches)
        return self._pretrained_by_fingerprint.setdefault(model.fingerprint, model)

    @cached_property
    def _lexicon(self) -> UniversalLexicon | None:
        """The cross-lingual word table that pre-training starts from, if the recipe uses one."""
        pretrain = self.recipe.pretrain
        if not (pretrain and self.recipe.has_lexicon):
            return None
        data = self.recipe.data_settings
        source_languages = tuple(corpus.source for corpus in (data, *pretrain.corpora))
        return UniversalLexicon(source_languages, data.target, learns_vectors=not data.vectors)
