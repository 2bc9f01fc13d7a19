"""The artefacts that are measurements: scores with their translations, and latency."""

from collections.abc import Sequence
from dataclasses import dataclass

from trainers.config.decoding import active_decoding_options
from trainers.curriculum.schedule import N
from trainers.data.settings import Split
from trainers.files import content_hash
from trainers.metrics import BLEU, Metric
from trainers.pipeline.artefact import Artefact, Workspace
from trainers.pipeline.models import ExternalTeacher, Student, TrainedModel, Weights

DECODING_VERSION = 2
"""Raised when the same weights would translate some text differently under every objective."""
MOST_VALIDATIONS, LEAST_VALIDATED_TOKENS = 8, 40_000


@dataclass(eq=False)
class TeacherScores(Artefact):
    teacher: TrainedModel
    beam: int
    split: Split = "valid"
    name = "teacher's scores"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.teacher]

    def key(self, workspace: Workspace) -> str:
        teacher = self.teacher
        given = [teacher.digest(workspace)] if isinstance(teacher, ExternalTeacher) else []
        how = "beam", self.beam, *given
        return _key(teacher, teacher.training_spec.model.copy_mode, self.split, how, workspace)


@dataclass(eq=False)
class Scores(Artefact):
    """The finished student's, decoded as the recipe says. A record with `bleu`, and under any
    other metric, `score` too."""

    student: Student
    metric: type[Metric]
    split: Split
    weights: Weights
    rescorer: TrainedModel | None
    """The teacher that chooses among NPD's candidates."""
    name = "scores"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.rescorer, self.weights] if self.rescorer else [self.weights]

    def key(self, workspace: Workspace) -> str:
        recipe, training_spec = self.student.recipe, self.student.training_spec
        objective, in_name = training_spec.objective, training_spec.schedule.trains(N)
        options = {
            "decoder_version": objective.decoder_version != 1 and objective.decoder_version,
            # A model that never trained N is still decoded by its objective.
            "objective": not (in_name or objective.shares_batch) and training_spec.nat_task_key,
            "metric": self.metric is not BLEU and (self.metric.name, self.metric.source_digest),
        }
        teacher = self.rescorer and self.rescorer.digest(workspace)
        ratio = self.student.length_ratio(workspace)
        how: list[object] = [recipe.decoding.npd, recipe.decoding.dedup, ratio, teacher]
        how += [
            *active_decoding_options(recipe).items(),
            *(item for item in options.items() if item[1]),
        ]
        return _key(self.student, recipe.model.copy_mode, self.split, how, workspace)


@dataclass(eq=False)
class Latency(Artefact):
    """A record with `milliseconds` for one sentence. It needs no trained model, and recipes that
    differ only in how they train share one."""

    student: Student
    rescorer: TrainedModel | None
    name = "latency"
    inputs = ()

    def key(self, workspace: Workspace) -> str:
        recipe, objective = self.student.recipe, self.student.training_spec.objective
        models = recipe.model, self.rescorer and self.rescorer.training_spec.model
        shapes = [model and (model.architecture, model.length_predictor) for model in models]
        settings = objective.model_dump(mode="json", exclude=set(objective.untimed))
        untimed = {key for kind in recipe.registry.objectives.values() for key in kind.untimed}
        decoding = recipe.decoding.model_dump(exclude={"average", "dedup", "k", *untimed})
        decoding |= {} if recipe.decoding.k == N else {"k": recipe.decoding.k}
        decoder = objective.decode.__qualname__, objective.source_digest, settings, decoding
        return f"latencies/{content_hash(workspace.cpu_fingerprint, workspace.dataset.key, shapes, decoder)}"


def validation_count(trained_tokens: float, valid_tokens: int) -> int:
    """A short run would otherwise spend longer on a large validation set than on its steps."""
    tokens = max(int(trained_tokens) // 4, LEAST_VALIDATED_TOKENS)
    return min(max(tokens // valid_tokens, 1), MOST_VALIDATIONS)


def search_metric_score(record: dict[str, float]) -> float:
    return record.get("score", record["bleu"])


def _key(
    model: TrainedModel, copy_mode: str, split: Split, how: object, workspace: Workspace
) -> str:
    dataset = workspace.dataset
    data = dataset.digests[split], dataset.bleu_tokenizer, dataset.max_length
    # The corpus says which repeats are meant, and a student may have learnt another.
    weights = model.checkpoints(workspace).name, dataset.corpus.digest
    return f"scores/{content_hash(DECODING_VERSION, weights, copy_mode, data, how)}"
