"""The `search` section of a space."""

from typing import Literal

from pydantic import ValidationInfo, field_validator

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
