"""The `training`, `teacher`, `pretrain` and `decoding` sections of a recipe.

docs/file-format.md describes each key.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, Strict, ValidationInfo, field_validator, model_validator

from trainers.config.registry import BUILT_IN_REGISTRY
from trainers.curriculum.schedule import N
from trainers.data.settings import CorpusConfig, DataConfig
from trainers.model.config import ModelConfig, TunedWeights
from trainers.settings import (
    Count,
    Fraction,
    Number,
    PositiveCount,
    PositiveNumber,
    Settings,
    Share,
    Switch,
    validate_across,
)

MAX_K = 1024
FiniteK = Annotated[int, Strict(), Field(ge=1, le=MAX_K)]
"""A number of tokens that are decoded at once, as opposed to N, which is all of them."""
PretrainMethod = Literal["none", "multitask", "meta"]
DEFAULT_METHOD: PretrainMethod = "multitask"
META_LEARNING_KEYS = {"inner_rate", "inner_steps", "second_order"}
MAX_ADAPTIVE_ITERATIONS = 10
"""The limit for `iterations: adaptive`, since refinement may go round in a cycle."""
MAX_CANDIDATES = 100
MAX_BEAM_SIZE = 64


class Training(Settings):
    """The batch, optimiser and learning-rate settings of a student or a teacher."""

    batch_tokens: PositiveCount = 1024
    accumulation: Annotated[int, Strict(), Field(ge=1, le=1024)] = 1
    packing: Switch = True
    optimiser: Literal["adam", "muon"] = "muon"
    learning_rate: PositiveNumber = 0.01
    muon_rate: PositiveNumber = 0.02
    warmup_steps: PositiveCount = 50
    flat_rate: Switch = True
    cooldown: Share = 0.7
    label_smoothing: Fraction = 0.1
    clip_norm: Number = 1.0
    weight_decay: Number = 0.0
    adam_beta1: Fraction = 0.9
    adam_beta2: Fraction = 0.98
    distillation: Switch = True
    distil_monolingual: Switch = True
    augmentation: Share = 0.0
    tune: TunedWeights = "all"
    seed: Count = 1

    def scaled(self, factor: float) -> Self:
        """Return a copy with `factor` times the warm-up steps."""
        warmup_steps = max(round(factor * self.warmup_steps), 1)
        return self.model_validate(self.model_dump() | {"warmup_steps": warmup_steps})


class TeacherSettings(Settings):
    """The autoregressive teacher: a trained model at `path`, or the settings to train one."""

    path: Path | None = None
    prompt: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    steps: PositiveCount = 3000
    beam: Annotated[int, Strict(), Field(ge=1, le=MAX_BEAM_SIZE)] = 4
    model: ModelConfig = ModelConfig()
    training: Training = Training()

    def scaled(self, factor: float, with_warmup: bool) -> Self:
        """Return a copy with `factor` times the steps and, if asked, the warm-up steps."""
        training = self.training.scaled(factor) if with_warmup else self.training
        steps = max(round(factor * self.steps), 1)
        return self.model_validate(dict(self) | {"steps": steps, "training": training})


class Pretrain(Settings):
    """Pre-training on other language pairs, by multitask learning or by meta-learning (MAML)."""

    corpora: Annotated[tuple[CorpusConfig, ...], Field(min_length=1)]
    method: PretrainMethod = DEFAULT_METHOD
    steps: PositiveCount = 2000
    """The number of batches, with those of the inner loop, so that the methods cost the same."""
    lexicon: Literal["subwords", "universal"] = "subwords"
    temperature: PositiveNumber = 5.0
    inner_rate: PositiveNumber = 0.1
    inner_steps: Annotated[int, Strict(), Field(ge=1, le=20)] = 1
    second_order: Switch = False
    # Fine-tuning often wants other values than these. Left out, they are the teacher's.
    learning_rate: PositiveNumber | None = None
    warmup_steps: PositiveCount | None = None
    dropout: Fraction | None = None

    @model_validator(mode="after")
    def _check_enough_steps(self) -> Self:
        if not self.updates:
            raise ValueError(
                f"steps counts batches, and one update takes {self.batches_per_update}. Raise it"
            )
        return self

    def check_lexicon(self, data: DataConfig | Literal["demo"]) -> None:
        """Raise ValueError unless the data has what the universal lexicon is made from."""
        if data == "demo" or not (data.vectors or data.source in (data.monolingual or ())):
            source = "SOURCE" if data == "demo" else data.source
            raise ValueError(
                "pretrain.lexicon: universal needs aligned word vectors in data.vectors, or text "
                f"to learn them from, as in data.monolingual: {{{source}: PATH}}"
            )
        languages = {data.source, data.target, *(corpus.source for corpus in self.corpora)}
        missing = sorted(languages - data.vectors.keys()) if data.vectors else []
        if missing:
            raise ValueError(f"data.vectors has no file for {', '.join(missing)}; add one")
        unused = sorted((data.monolingual or {}).keys() - languages)
        if unused:
            raise ValueError(f"no corpus is from {unused[0]}; remove it from data.monolingual")
        if any(corpus.target != data.target for corpus in self.corpora):
            raise ValueError(
                f"the universal words are those of {data.target}, so each of pretrain.corpora "
                "needs that target"
            )

    @property
    def batches_per_update(self) -> int:
        """The batches in one optimiser update: for meta-learning, the inner steps plus one."""
        return self.inner_steps + 1 if self.method == "meta" else 1

    @property
    def updates(self) -> int:
        """The number of optimiser updates."""
        return self.steps // self.batches_per_update


class Decoding(Settings):
    """The decoding settings. `npd` is the number of candidates in noisy parallel decoding.

    Keys that are not declared here are settings of the objectives. The validation context is the
    `Registry` that lists the objectives.
    """

    model_config = ConfigDict(extra="allow")

    k: FiniteK | Literal["N"] = N
    npd: Annotated[int, Strict(), Field(ge=1, le=MAX_CANDIDATES)] = 9
    beam: Annotated[int, Strict(), Field(ge=1, le=MAX_BEAM_SIZE)] = 1
    dedup: Switch = True
    length_ratio: Annotated[float, Strict(), Field(gt=0, le=10)] | Literal["auto"] = "auto"
    iterations: Annotated[int, Strict(), Field(ge=1, le=100)] | Literal["adaptive"] = "adaptive"
    average: Annotated[int, Strict(), Field(ge=1, le=20)] = 1

    @model_validator(mode="after")
    def _add_objective_settings(self, info: ValidationInfo) -> "Decoding":
        """Validate the objectives' keys in place, and add the defaults of those left out."""
        registry = info.context or BUILT_IN_REGISTRY
        schemas = [objective.decoding_settings for objective in registry.objectives.values()]
        settings = self.objective_settings
        settings |= registry.decoding_defaults | validate_across(schemas, settings)
        return self

    @property
    def objective_settings(self) -> dict[str, Any]:
        """The decoding settings that objectives declare, beside the fields above."""
        assert self.model_extra is not None
        return self.model_extra


class OddCandidates(Settings):
    """The further check on `decoding.npd` where the candidates are lengths around a prediction."""

    npd: int

    @field_validator("npd")
    @classmethod
    def _check_odd(cls, npd: int) -> int:
        if npd % 2 == 0:
            raise ValueError(f"npd counts 2B + 1 lengths, so it is odd; try {npd - 1} or {npd + 1}")
        return npd
