"""The graph of a recipe's artefacts. `train`, `plan`, the job queue and the workers all walk it.

lexicon → pre-training → teacher → distilled corpus → annotations → student → average → scores
                            └→ teacher's scores
"""

from trainers.caching import cached_property
from trainers.config.decoding import active_decoding_options
from trainers.config.recipe import Recipe
from trainers.data.settings import Split
from trainers.files import name_of
from trainers.metrics import BLEU, Metric
from trainers.model.config import ModelConfig
from trainers.pipeline.artefact import Artefact, Workspace, with_ancestors
from trainers.pipeline.models import (
    Annotations,
    Average,
    Distillation,
    GivenStart,
    GivenTeacher,
    Pretrained,
    Student,
    StudentCorpus,
    TrainedModel,
    UniversalLexicon,
    Weights,
)
from trainers.pipeline.scores import Latency, Scores, TeacherScores
from trainers.training.trajectory import Trajectory


class Graph:
    def __init__(self, recipe: Recipe, metric: type[Metric] = BLEU) -> None:
        self.as_written, self.recipe, self.metric = recipe, recipe.effective(), metric
        self._pretrainings: dict[str, Pretrained] = {}

    @cached_property
    def teacher(self) -> TrainedModel:
        """The graph describes a teacher even if nothing needs one."""
        trajectory = Trajectory.of_teacher(self.recipe)
        if self.recipe.teacher.path:
            data = self.recipe.data_settings
            prompt, languages = self.recipe.teacher.prompt, (data.source, data.target)
            return GivenTeacher("teacher", trajectory, None, prompt, languages)
        return TrainedModel("teacher", trajectory, self._start("teacher", trajectory.model))

    @cached_property
    def teacher_scores(self) -> TeacherScores:
        return TeacherScores(self.teacher, self.recipe.teacher.beam)

    @cached_property
    def student(self) -> Student:
        recipe, teacher = self.recipe, self.teacher
        start = teacher if recipe.copies_teacher else self._start("student", recipe.model)
        trajectory = Trajectory.of_student(recipe)
        distillation = Distillation(teacher, recipe.teacher.beam, recipe.monolingual_source)
        corpus = StudentCorpus(recipe, distillation)
        annotations = None
        if annotator := trajectory.objective.annotator:
            digest = trajectory.objective.source_digest
            annotations = Annotations(annotator.name, corpus, annotator, digest)
        return Student("student", trajectory, start, recipe, corpus, annotations)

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
    def setup(self) -> list[Artefact]:
        """All that is made before the student, in order. Trials share most of it."""
        teacher = [self.teacher_scores] if self.recipe.needs_teacher else []
        return with_ancestors([*teacher, *self.student.inputs])

    def find(self, name: str, workspace: Workspace) -> Artefact:
        whole = [*self.setup, self.scores, self.latency]
        parts = [part for artefact in whole for part in artefact.parts(workspace)]
        return next(artefact for artefact in (*whole, *parts) if artefact.name == name)

    @cached_property
    def identity(self) -> str:
        """Equal for two recipes that would give the same translations, however they are spelt."""
        return self.identity_under(self.recipe)

    def identity_under(self, recipe: Recipe) -> str:
        """Of these weights, decoded as that recipe says."""
        decoding = recipe.decoding
        rescorer = self.teacher.identity if recipe.candidates > 1 else None
        how = decoding.model_dump(
            include={"npd", "dedup", "length_ratio"}
        ) | active_decoding_options(recipe)
        copy_mode = recipe.model.copy_mode if recipe.has_effect("model.copy") else None
        return name_of(self.student.identity, copy_mode, how, rescorer)

    def _start(self, role: str, config: ModelConfig) -> GivenStart | Pretrained | None:
        return GivenStart(role) if self.recipe.start_from else self._pretrained(config)

    def _pretrained(self, config: ModelConfig) -> Pretrained | None:
        """The teacher and the student share one, unless they differ in size."""
        if not (batches := self.recipe.pretraining_batches):
            return None
        name = f"pretrain {len(self._pretrainings) + 1}" if self._pretrainings else "pretrain"
        trajectory = Trajectory.of_pretraining(self.recipe, config)
        model = Pretrained(name, trajectory, self._lexicon, batches)
        return self._pretrainings.setdefault(model.identity, model)

    @cached_property
    def _lexicon(self) -> UniversalLexicon | None:
        pretrain = self.recipe.pretrain
        if not (pretrain and self.recipe.has_lexicon):
            return None
        data = self.recipe.data_settings
        sources = tuple(corpus.source for corpus in (data, *pretrain.corpora))
        return UniversalLexicon(sources, data.target, is_learnt=not data.vectors)
