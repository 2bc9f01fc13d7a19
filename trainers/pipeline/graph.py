"""The graph of a recipe's artefacts. `train`, `plan`, the job queue and the workers all walk it.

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
    def __init__(self, recipe: Recipe, metric: type[Metric] = BLEU) -> None:
        self.original_recipe, self.recipe, self.metric = recipe, recipe.effective(), metric
        self._pretrainings: dict[str, Pretrained] = {}

    @cached_property
    def teacher(self) -> TrainedModel:
        """The graph describes a teacher even if nothing needs one."""
        training_spec = TrainingSpec.for_teacher(self.recipe)
        if self.recipe.teacher.path:
            data = self.recipe.data_settings
            prompt, languages = self.recipe.teacher.prompt, (data.source, data.target)
            return ExternalTeacher("teacher", training_spec, None, prompt, languages)
        return TrainedModel("teacher", training_spec, self._start("teacher", training_spec.model))

    @cached_property
    def teacher_scores(self) -> TeacherScores:
        return TeacherScores(self.teacher, self.recipe.teacher.beam)

    @cached_property
    def student(self) -> Student:
        recipe, teacher = self.recipe, self.teacher
        start = teacher if recipe.copies_teacher else self._start("student", recipe.model)
        training_spec = TrainingSpec.for_student(recipe)
        distillation = Distillation(teacher, recipe.teacher.beam, recipe.monolingual_source)
        corpus = StudentCorpus(recipe, distillation)
        annotations = None
        if annotator := training_spec.objective.annotator:
            digest = training_spec.objective.source_digest
            annotations = Annotations(annotator.name, corpus, annotator, digest)
        return Student("student", training_spec, start, recipe, corpus, annotations)

    @cached_property
    def final_weights(self) -> Weights:
        """The weights that are decoded with."""
        return Average(self.student) if len(self.student.averaged_steps) > 1 else self.student

    @cached_property
    def scores(self) -> Scores:
        return self.scores_on("valid")

    def scores_on(self, split: Split) -> Scores:
        rescorer = self.teacher if self.recipe.candidates > 1 else None
        return Scores(self.student, self.metric, split, self.final_weights, rescorer)

    @cached_property
    def latency(self) -> Latency:
        return Latency(self.student, self.scores.rescorer)

    @cached_property
    def prerequisites(self) -> list[Artefact]:
        """All that is made before the student, in order. Trials share most of it."""
        teacher = [self.teacher_scores] if self.recipe.needs_teacher else []
        return with_dependencies([*teacher, *self.student.inputs])

    def find(self, name: str, workspace: Workspace) -> Artefact:
        whole = [*self.prerequisites, self.scores, self.latency]
        parts = [part for artefact in whole for part in artefact.parts(workspace)]
        return next(artefact for artefact in (*whole, *parts) if artefact.name == name)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two recipes that would give the same translations, however they are spelt."""
        return self.fingerprint_with_decoding(self.recipe)

    def fingerprint_with_decoding(self, recipe: Recipe) -> str:
        """Of these weights, decoded as that recipe says."""
        decoding = recipe.decoding
        rescorer = self.teacher.fingerprint if recipe.candidates > 1 else None
        how = decoding.model_dump(
            include={"npd", "dedup", "length_ratio"}
        ) | active_decoding_options(recipe)
        copy_mode = recipe.model.copy_mode if recipe.has_effect("model.copy") else None
        return content_hash(self.student.fingerprint, copy_mode, how, rescorer)

    def _start(self, role: str, config: ModelConfig) -> ExternalStart | Pretrained | None:
        return ExternalStart(role) if self.recipe.start_from else self._pretrained(config)

    def _pretrained(self, config: ModelConfig) -> Pretrained | None:
        """The teacher and the student share one, unless they differ in size."""
        if not (batches := self.recipe.pretraining_batches):
            return None
        name = f"pretrain {len(self._pretrainings) + 1}" if self._pretrainings else "pretrain"
        training_spec = TrainingSpec.for_pretraining(self.recipe, config)
        model = Pretrained(name, training_spec, self._lexicon, batches)
        return self._pretrainings.setdefault(model.fingerprint, model)

    @cached_property
    def _lexicon(self) -> UniversalLexicon | None:
        pretrain = self.recipe.pretrain
        if not (pretrain and self.recipe.has_lexicon):
            return None
        data = self.recipe.data_settings
        sources = tuple(corpus.source for corpus in (data, *pretrain.corpora))
        return UniversalLexicon(sources, data.target, is_learnt=not data.vectors)
