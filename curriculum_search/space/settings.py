"""The `search` section of a space."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from trainers.config.registry import BUILT_IN
from trainers.settings import Count, Number, PositiveCount, PositiveNumber, Settings, Switch, one_of

FINALISTS = 2
LIMITS = {"trials", "device_hours", "confirm_seeds", "cpus_per_trial", "gpus_per_trial", "workers"}
"""These say how far and where a study runs. Changing any other key makes another study."""


class SearchSettings(Settings):
    trials: PositiveCount = 24
    metric: str = "bleu"
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    seed: Count = 0
    scales: Annotated[tuple[PositiveNumber, ...], Field(min_length=1, max_length=6)] = (1,)
    early_stopping: Switch = True
    baselines: Switch = True
    confirm_seeds: Count = 3
    device_hours: PositiveNumber | None = None
    cpus_per_trial: PositiveCount = 1
    gpus_per_trial: Number | None = None
    workers: PositiveCount | None = None

    @field_validator("metric", mode="before")
    @classmethod
    def _known_metric(cls, metric: object, info: ValidationInfo) -> str:
        return one_of((info.context or BUILT_IN).metrics, metric)

    @property
    def probes(self) -> bool:
        """Whether trials are stopped early. Under `scales`, each run ends, so none needs to be."""
        return self.early_stopping and len(self.scales) == 1

    @field_validator("scales")
    @classmethod
    def _rise_to_one(cls, scales: tuple[float, ...]) -> tuple[float, ...]:
        if list(scales) != sorted(set(scales)) or scales[-1] != 1:
            raise ValueError("they must rise, and end at 1 for full length, as in [0.1, 0.3, 1]")
        return scales

    @field_validator("confirm_seeds")
    @classmethod
    def _shows_noise(cls, seeds: int) -> int:
        if seeds == 1:
            raise ValueError("one seed says nothing about seed noise; use 2 or more, or 0 for none")
        return seeds

    @field_validator("gpus_per_trial")
    @classmethod
    def _at_most_one(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1:
            raise ValueError("a trial uses at most one GPU; for more, run `train` under torchrun")
        return gpus
