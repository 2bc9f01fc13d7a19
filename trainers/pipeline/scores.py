"""The artefacts that are measurements: scores with their translations, and latency.

Each is a JSON record in the store, under a key that hashes all that the measurement depends on. A
`Workspace` is the prepared dataset together with that store. The decoder predicts k tokens at a
time, and k = N means all of them at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainers.config.decoding import active_decoding_options
from trainers.curriculum.schedule import N
from trainers.data.settings import Split
from trainers.files import content_hash
from trainers.metrics import BLEU, Metric
from trainers.pipeline.artefact import Artefact, Workspace
from trainers.pipeline.models import ExternalTeacher, Student, TrainedModel, Weights

DECODING_VERSION = 3
"""Bump this when the same weights would translate differently under every objective."""
LATENCY_NAMES = ("latency", "int8 latency")
SPEED_FIELDS = (
    *("latency_ms", "latency_p95_ms", "latency_error"),
    *("sentences_per_second", "throughput_error"),
)
"""A sentence's mean time and its 95th percentile, and the throughput in full batches. An error is
half the width of a 95% interval, as a fraction of its value."""
MAX_VALIDATIONS = 8
MIN_VALIDATION_BUDGET_TOKENS = 40_000


@dataclass(eq=False)
class TeacherScores(Artefact):
    """The teacher's scores and beam-search translations on a held-out split."""

    teacher: TrainedModel
    beam: int
    split: Split = "valid"
    name = "teacher's scores"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.teacher]

    def key(self, workspace: Workspace) -> str:
        teacher = self.teacher
        decoding: list[object] = ["beam", self.beam]
        if isinstance(teacher, ExternalTeacher):
            decoding.append(teacher.digest(workspace))
        copy_mode = teacher.training_spec.model.copy_mode
        return _scores_key(teacher, copy_mode, self.split, decoding, workspace)


@dataclass(eq=False)
class Scores(Artefact):
    """The finished student's scores and translations, decoded as the recipe says.

    The record has `bleu`, and also `score` if `metric` is not BLEU.
    """

    student: Student
    metric: type[Metric]
    split: Split
    weights: Weights
    rescorer: TrainedModel | None
    """The teacher that chooses among the length candidates of noisy parallel decoding (NPD)."""
    name = "scores"

    @property
    def inputs(self) -> Sequence[Artefact]:
        return [self.rescorer, self.weights] if self.rescorer else [self.weights]

    def key(self, workspace: Workspace) -> str:
        recipe = self.student.recipe
        spec = self.student.training_spec
        objective = spec.objective
        # A model that never trained k = N is still decoded by its objective, which the hash of its
        # weights then does not cover.
        needs_objective = not (spec.schedule.trains(N) or objective.shares_batch)
        options = {
            "decoder_version": objective.decoder_version
            if objective.decoder_version != 1
            else None,
            "objective": spec.nat_task_key if needs_objective else None,
            "metric": None
            if self.metric is BLEU
            else (self.metric.name, self.metric.source_digest),
        }
        rescorer_digest = self.rescorer.digest(workspace) if self.rescorer else None
        decoding = [
            recipe.decoding.npd,
            recipe.decoding.dedup,
            self.student.length_ratio(workspace),
            rescorer_digest,
            *active_decoding_options(recipe).items(),
            *((name, value) for name, value in options.items() if value),
        ]
        return _scores_key(self.student, recipe.model.copy_mode, self.split, decoding, workspace)


@dataclass(eq=False)
class Latency(Artefact):
    """The student's decoding speed when it is deployed, as a record with `SPEED_FIELDS`.

    It needs no trained model, and recipes that differ only in how they train share one.
    """

    student: Student
    rescorer: TrainedModel | None
    int8: bool
    name: str = field(init=False)
    inputs = ()

    def __post_init__(self) -> None:
        self.name = LATENCY_NAMES[self.int8]

    def key(self, workspace: Workspace) -> str:
        """Return a key that hashes the CPU, the data, and only the settings that affect speed."""
        recipe = self.student.recipe
        objective = self.student.training_spec.objective
        rescorer_config = self.rescorer.training_spec.model if self.rescorer else None
        architectures = [
            (config.architecture, config.length_predictor) if config else None
            for config in (recipe.model, rescorer_config)
        ]
        # An objective's `untimed` settings are those that do not affect decoding speed.
        settings = objective.model_dump(mode="json", exclude=set(objective.untimed))
        untimed = {key for cls in recipe.registry.objectives.values() for key in cls.untimed}
        decoding = recipe.decoding.model_dump(exclude={"average", "dedup", "k", *untimed})
        if recipe.decoding.k != N:
            decoding["k"] = recipe.decoding.k
        # `source_digest` is the hash of the plugin that defines the objective, if one does.
        decoder = (objective.decode.__qualname__, objective.source_digest, settings, decoding)
        name = content_hash(
            workspace.cpu_fingerprint, workspace.dataset.key, architectures, decoder, self.int8
        )
        return f"latencies/{name}"


def validation_count(trained_tokens: float, valid_tokens: int) -> int:
    """Return how many times to validate a run, on a budget of a quarter of its training tokens.

    A short run would otherwise spend longer on a large validation set than on its steps.
    """
    budget_tokens = max(int(trained_tokens) // 4, MIN_VALIDATION_BUDGET_TOKENS)
    return min(max(budget_tokens // valid_tokens, 1), MAX_VALIDATIONS)


def search_metric_score(record: dict[str, float]) -> float:
    """Return the value of the metric that a search maximises, from a `Scores` record."""
    return record.get("score", record["bleu"])


def _scores_key(
    model: TrainedModel, copy_mode: str, split: Split, decoding: object, workspace: Workspace
) -> str:
    """Return the store key of a model's scores on a split, under the given decoding settings.

    `copy_mode` is how the source is copied to the decoder's input.
    """
    dataset = workspace.dataset
    data = (dataset.digests[split], dataset.bleu_tokenizer, dataset.max_length)
    # The original corpus decides which repeated tokens are merged, whichever one was trained on.
    weights = (model.checkpoints(workspace).name, dataset.corpus.digest)
    return f"scores/{content_hash(DECODING_VERSION, weights, copy_mode, data, decoding)}"
