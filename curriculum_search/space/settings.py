"""The `search` section of a space."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from trainers.config.registry import BUILT_IN_REGISTRY
from trainers.settings import (
    Count,
    Number,
    PositiveCount,
    PositiveNumber,
    Settings,
    Switch,
    validate_choice,
)

DEFAULT_FINALISTS = 2
DEFAULT_SCALES = 0.1, 0.3, 1
"""Those of a space with `early_stopping` that gives none."""
AUTO_SEED_COUNTS = 2, 3, 4, 6
"""Under `confirm_seeds: auto`, the numbers of fresh seeds at which the final is looked at."""
RESUMABLE_KEYS = {
    *("trials", "start_with", "device_hours", "confirm_seeds", "stall_minutes"),
    *("finalists", "min_teacher_bleu"),
    *("cpus_per_trial", "gpus_per_trial", "processes_per_trial", "workers"),
}
"""These say how far and where a study runs. Changing any other key makes another study."""
OURS = "built_in"


class SearchSettings(Settings):
    trials: PositiveCount = 24
    metric: str = "bleu"
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    seed: Count = 0
    scales: Annotated[tuple[PositiveNumber, ...], Field(min_length=1, max_length=6)] = (1,)
    early_stopping: Switch = True
    baselines: Switch | dict[str, Any] = True
    start_with: Annotated[tuple[dict[str, Any], ...], Field(max_length=1000)] = ()
    confirm_seeds: Count | Literal["auto"] = "auto"
    finalists: Annotated[PositiveCount, Field(le=100)] = DEFAULT_FINALISTS
    min_teacher_bleu: Number = 1
    device_hours: PositiveNumber | None = None
    max_latency_ms: PositiveNumber | None = None
    cpus_per_trial: PositiveCount = 1
    gpus_per_trial: Number | None = None
    processes_per_trial: PositiveCount | None = None
    workers: PositiveCount | None = None
    stall_minutes: PositiveNumber = 20

    @field_validator("metric", mode="before")
    @classmethod
    def _known_metric(cls, metric: object, info: ValidationInfo) -> str:
        return validate_choice((info.context or BUILT_IN_REGISTRY).metrics, metric)

    @property
    def world_size(self) -> int:
        """How many processes train one trial together."""
        return self.processes_per_trial or math.ceil(self.gpus_per_trial or 1)

    @property
    def analysis_seed_counts(self) -> tuple[int, ...]:
        """The numbers of fresh seeds after which the final may end."""
        return AUTO_SEED_COUNTS if self.confirm_seeds == "auto" else (self.confirm_seeds,)

    @property
    def initial_seed_count(self) -> int:
        return self.analysis_seed_counts[0]

    @property
    def built_in_baselines(self) -> bool:
        named = self.baselines
        return bool(named.get(OURS, True) if isinstance(named, dict) else named)

    @property
    def custom_baselines(self) -> dict[str, dict[str, Any]]:
        named = self.baselines if isinstance(self.baselines, dict) else {}
        return {name: settings for name, settings in named.items() if name != OURS}

    @property
    def has_baselines(self) -> bool:
        return self.built_in_baselines or bool(self.custom_baselines)

    @field_validator("baselines")
    @classmethod
    def _named_settings(cls, baselines: bool | dict[str, Any]) -> bool | dict[str, Any]:
        for name, settings in baselines.items() if isinstance(baselines, dict) else ():
            if name == OURS and not isinstance(settings, bool):
                raise ValueError(f"{OURS} should be true or false")
            if not re.fullmatch(r"\w[\w .-]{0,59}", name):
                raise ValueError(f"'{name}' cannot name a baseline; use letters, digits and spaces")
            if name != OURS and not isinstance(settings, dict):
                raise ValueError(f"give {name} its settings, as in {{curriculum: {{window: 1}}}}")
        return baselines

    @field_validator("scales")
    @classmethod
    def _rise_to_one(cls, scales: tuple[float, ...]) -> tuple[float, ...]:
        if list(scales) != sorted(set(scales)) or scales[-1] != 1:
            raise ValueError("they must rise, and end at 1 for full length, as in [0.1, 0.3, 1]")
        return scales

    @field_validator("confirm_seeds")
    @classmethod
    def _shows_noise(cls, seeds: int | str) -> int | str:
        if seeds == 1:
            raise ValueError(
                "one seed says nothing about seed noise; use auto, 2 or more, or 0 for none"
            )
        return seeds

    @field_validator("gpus_per_trial")
    @classmethod
    def _part_of_one_or_whole(cls, gpus: float | None) -> float | None:
        if gpus and gpus > 1 and gpus % 1:
            raise ValueError("above 1, it must be a whole number")
        return gpus

    @field_validator("processes_per_trial")
    @classmethod
    def _one_for_each_gpu(cls, processes: int | None, info: ValidationInfo) -> int | None:
        gpus = info.data.get("gpus_per_trial")
        if processes and gpus and processes != math.ceil(gpus):
            raise ValueError(
                f"each process needs a GPU of its own, and gpus_per_trial is {gpus:g}. Give only "
                "one of the two"
            )
        return processes
